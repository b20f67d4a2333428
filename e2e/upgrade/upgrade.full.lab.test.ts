import { testScope } from '@caulk/scope/testing';
import { BUSYBOX_IMAGE, describeWith } from '@caulk/tools/lab';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { container, note, POLITE, sh, stubborn, uptime } from '../pods/node.js';
import { PATIENT, RESOURCE, startReleasedNode } from './node.js';
import { buildRelease, RELEASE } from './release.js';

const GRACE_SECONDS = 25;

const withDevice = (name, script = POLITE) => ({
  containers: [
    container('main', `${note(`${name}-got-$WIDGET`)}; ${script}`, {
      resources: { limits: { [RESOURCE]: 1 } },
    }),
  ],
});

/** What it writes differs at each start, so a restart cannot pass for kept data. */
const WITH_DATA = {
  containers: [
    {
      name: 'main',
      image: BUSYBOX_IMAGE,
      command: sh(`cat /proc/sys/kernel/random/uuid | tee /disk/data > /memory/data; ${POLITE}`),
      volumeMounts: ['disk', 'memory'].map((name) => ({ name, mountPath: `/${name}` })),
    },
  ],
  volumes: [
    { name: 'disk', emptyDir: {} },
    { name: 'memory', emptyDir: { medium: 'Memory' } },
  ],
};

const readData = (node) => node.execIn('data', 'cat', '/disk/data', '/memory/data');

/** Each pod's UID, phase and containers, as `caulk pods` shows them. */
async function statuses(node, ...names) {
  const { pods } = await node.json('pods');
  return names.map((name) => {
    const { metadata, status } = pods.find(({ pod }) => pod.metadata.name === `${name}-node`).pod;
    const [{ containerID, restartCount, ready }] = status.containerStatuses;
    return { uid: metadata.uid, phase: status.phase, containerID, restartCount, ready };
  });
}

describeWith(['containerd', 'nats-server'], `an upgrade from ${RELEASE}`, () => {
  const suite = testScope();
  let release;
  beforeAll(async () => void (release = await buildRelease(suite)), 600_000);
  afterAll(() => suite.close());

  test('keeps containers, data, devices and the deadline of a stop', async () => {
    await using scope = testScope();
    const node = await startReleasedNode(scope, release);
    const exits = node.recordExits(scope);
    const kept = ['data', 'holder', 'done'];
    node.write('data', WITH_DATA);
    node.write('holder', withDevice('holder'));
    node.write('done', { restartPolicy: 'Never', containers: [container('main', note('done'))] });
    node.write('stopping', {
      ...withDevice('stopping', stubborn('stopping')),
      terminationGracePeriodSeconds: GRACE_SECONDS,
    });
    await expect
      .poll(() => statuses(node, ...kept), PATIENT)
      .toMatchObject([{ ready: true }, { ready: true }, { phase: 'Succeeded' }]);
    await expect.poll(() => node.times('stopping-up'), PATIENT).toHaveLength(1);
    await expect.poll(() => readData(node), PATIENT).toMatch(/^([0-9a-f-]{36}\n){2}$/);
    const [{ id: stoppingId }] = await node.containers('stopping');
    const [stoppingDevice] = node.notes('stopping-got-').map((what) => what.split('-').at(-1));

    node.remove('stopping');
    await expect.poll(() => node.times('stopping-term'), PATIENT).toHaveLength(1);
    const { deadline } = (await node.json('pods')).pods.find((view) => view.stopping).stopping;
    const due = uptime() + (new Date(deadline).getTime() - Date.now()) / 1000;
    // So that a grace period that began again with the new agent would end visibly later.
    await scope.sleep(3_000);
    const look = async () => ({
      runtime: await node.inRuntime(...kept),
      statuses: await statuses(node, ...kept),
      data: await readData(node),
    });
    const before = await look();
    const { devices } = await node.json('devices');
    expect(devices).toMatchObject([{ holder: {} }, { holder: {} }]);

    const agent = await node.upgrade();
    node.write('next', withDevice('next'));
    await expect.poll(() => node.json('devices'), PATIENT).toMatchObject({ devices });
    expect(uptime(), 'the upgrade must end well before the deadline').toBeLessThan(due - 2);

    await expect.poll(() => exits.has(stoppingId), PATIENT).toBe(true);
    expect(exits.get(stoppingId) - due).toSatisfy((late) => late > -0.1 && late < 1.5);
    // Both devices were taken, so the new pod has had to wait for the one that the stop frees.
    await expect.poll(() => node.notes('next'), PATIENT).toEqual([`next-got-${stoppingDevice}`]);
    expect(node.times(`next-got-${stoppingDevice}`)[0]).toBeGreaterThan(due);
    expect(node.allocations).toHaveLength(3);
    expect(node.notes('stopping').slice(1)).toEqual(['stopping-up', 'stopping-term']);
    expect(node.notes('done')).toHaveLength(1);
    expect(await look()).toEqual(before);

    await node.expectEmptyWithoutPods();
    expect((await node.json('devices')).devices.filter(({ holder }) => holder)).toEqual([]);
    expect(agent.errors()).toEqual([]);
  });

  test('keeps the pods of an agent that was given its root directory through a symlink', async () => {
    await using scope = testScope();
    const node = await startReleasedNode(scope, release, { throughSymlink: true });
    node.write('data', WITH_DATA);
    await expect.poll(() => statuses(node, 'data'), PATIENT).toMatchObject([{ ready: true }]);
    await expect.poll(() => readData(node), PATIENT).toMatch(/^([0-9a-f-]{36}\n){2}$/);
    const look = async () => ({
      runtime: await node.inRuntime('data'),
      statuses: await statuses(node, 'data'),
      data: await readData(node),
    });
    const before = await look();

    const agent = await node.upgrade();
    // By the time that it has started a pod, the new agent has decided about those that it found.
    node.write('next', withDevice('next'));
    await expect.poll(() => node.notes('next'), PATIENT).toHaveLength(1);
    await expect.poll(look).toEqual(before);

    await node.expectEmptyWithoutPods();
    expect(agent.errors()).toEqual([]);
  });
});
