import fc from 'fast-check';
import { expect, test } from 'vitest';
import { imageOf, template, World } from './world.js';

const edits = fc.array(
  fc.tuple(
    fc.constantFrom('good:1', 'good:2', 'good:3', 'missing', 'crash'),
    fc.integer({ min: 1, max: 25 }),
  ),
  { maxLength: 5 },
);
const images = (world) => world.live.map(imageOf);
const names = (world) => world.live.map(({ pod }) => pod.metadata.name);
const SEEDED = { seed: 16, numRuns: 150 };

test('whatever is edited, a Deployment keeps to its limits, and ends at its last good template', () =>
  fc.assert(
    fc.asyncProperty(
      fc.integer({ min: 1, max: 6 }),
      fc.nat(2),
      fc.nat(2),
      edits,
      async (replicas, maxSurge, maxUnavailable, changes) => {
        fc.pre(maxSurge + maxUnavailable > 0);
        const world = new World();
        const apply = (image) =>
          world.apply('Deployment', {
            replicas,
            strategy: { rollingUpdate: { maxSurge, maxUnavailable } },
            template: template(image),
          });
        (await apply('good:0')).run(10);
        for (const [image, seconds] of [...changes, ['good:2', 60]]) {
          (await apply(image)).run(seconds, () => {
            expect(world.serving).toBeGreaterThanOrEqual(replicas - maxUnavailable);
            expect(world.live.length).toBeLessThanOrEqual(replicas + maxSurge);
            expect(new Set(world.pods.map(({ pod }) => pod.metadata.name)).size).toBe(
              world.pods.length,
            );
          });
        }
        expect(images(world)).toEqual(Array(replicas).fill('good:2'));
        expect(world.run(3_601).pods).toHaveLength(replicas);
      },
    ),
    { ...SEEDED, numRuns: 40 },
  ));

test('whatever is edited, a StatefulSet loses one pod at a time, and needs no help after a bad one', () =>
  fc.assert(
    fc.asyncProperty(
      fc.integer({ min: 1, max: 4 }),
      fc.constantFrom('OrderedReady', 'Parallel'),
      edits,
      async (replicas, podManagementPolicy, changes) => {
        const world = new World();
        const apply = (image) =>
          world.apply('StatefulSet', { replicas, podManagementPolicy, template: template(image) });
        (await apply('good:0')).run(20);
        for (const [image, seconds] of [...changes, ['good:2', 40]])
          (await apply(image)).run(seconds, () =>
            expect(world.serving).toBeGreaterThanOrEqual(replicas - 1),
          );
        expect(images(world)).toEqual(Array(replicas).fill('good:2'));
      },
    ),
    SEEDED,
  ));

test.each([
  ['Deployment', { strategy: { type: 'Recreate' }, replicas: 2 }],
  ['Deployment', { strategy: { rollingUpdate: { maxUnavailable: '100%' } }, replicas: 2 }],
  ['DaemonSet', {}],
  ['StatefulSet', { replicas: 2 }],
])('a %s with %j stops nothing for a pod that could not start', async (kind, spec) => {
  const world = (await new World().apply(kind, { ...spec, template: template('good:1') })).run(10);
  const { serving } = world;
  (await world.apply(kind, { ...spec, template: template('missing') })).run(30);
  expect([world.serving, world.leaving]).toEqual([serving, []]);
});

test('Recreate starts nothing until the old pods are gone', async () => {
  const spec = { strategy: { type: 'Recreate' }, replicas: 2 };
  const world = (
    await new World().apply('Deployment', { ...spec, template: template('good:1') })
  ).run(10);
  await world.apply('Deployment', { ...spec, template: template('good:2') });
  world.run(10, () => expect(world.live.length * world.leaving.length).toBe(0));
  expect(images(world)).toEqual(['good:2', 'good:2']);
});

test('a rollout that is stuck says so at its deadline, and a rollback keeps the failed pod for an hour', async () => {
  const apply = (image) =>
    world.apply('Deployment', { progressDeadlineSeconds: 30, template: template(image) });
  const world = new World();
  const before = names((await apply('good:1')).run(5));
  expect((await apply('crash')).run(25).plan.trouble).toBeUndefined();
  expect(world.run(10).plan.trouble).toMatchObject({ reason: 'ProgressDeadlineExceeded' });
  (await apply('good:1')).run(3_000);
  expect([names(world), world.pods.map(imageOf), world.plan.trouble]).toEqual([
    before,
    ['good:1', 'crash'],
    undefined,
  ]);
  expect(world.run(601).pods).toHaveLength(1);
  expect(world.plan.dueAt).toBe(Infinity);
});

test('a StatefulSet starts in order, stops in reverse, and leaves its partition alone', async () => {
  const world = new World();
  const apply = (image, spec) =>
    world.apply('StatefulSet', { template: template(image), ordinals: { start: 1 }, ...spec });
  (await apply('good:1', { replicas: 3 })).run(10);
  expect(world.made.map(({ pod, at }) => `${pod.metadata.name} ${at - world.made[0].at}`)).toEqual([
    'a-1 0',
    'a-2 2000',
    'a-3 4000',
  ]);
  (await apply('good:2', { replicas: 3, updateStrategy: { rollingUpdate: { partition: 1 } } })).run(
    30,
  );
  expect(images(world)).toEqual(['good:1', 'good:2', 'good:2']);
  const seen = new Set();
  (await apply('good:2', { replicas: 0 })).run(10, () => seen.add(names(world).join()));
  expect([...seen]).toEqual(['a-1,a-2', 'a-1', '']);
});

test.each(['StatefulSet', 'DaemonSet'])(
  'with OnDelete, only a restart updates a %s',
  async (kind) => {
    const world = new World();
    const apply = (image) =>
      world.apply(kind, { template: template(image), updateStrategy: { type: 'OnDelete' } });
    (await apply('good:1')).run(5);
    expect(images((await apply('good:2')).run(20))).toEqual(['good:1']);
    world.record.restartedAt = world.now;
    expect(images(world.run(20))).toEqual(['good:2']);
  },
);

test("a pod's name and UID are those of the first release that made them", async () => {
  const made = [];
  for (const kind of ['Deployment', 'StatefulSet', 'DaemonSet', 'Job']) {
    const world = await new World().apply(kind, {
      template: template('good:1', kind === 'Job' ? { restartPolicy: 'Never' } : {}),
    });
    made.push(
      ...world.run(1).pods.map(({ pod: { metadata } }) => `${metadata.name} ${metadata.uid}`),
    );
  }
  expect(made).toMatchInlineSnapshot(`
    [
      "a-ff7ccd9865-icfol 64c2988d33659e6fbef01454c6b4da33",
      "a-0 a2019208297e85050020530637212e77",
      "a-icfol 3489f53c2987150ff0a6556b0cd37a27",
      "a-aw4ni 8b2d944263db970511498ae4aa85987c",
    ]
  `);
});
