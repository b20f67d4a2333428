import { rmSync, writeFileSync } from 'node:fs';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { testScope } from '@caulk/scope/testing';
import { rounds } from '@caulk/tools/lab';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { app, GPU, ids, startNode } from './support/node.js';

const RESOURCES = [GPU, 'example.com/nic'];
const DEVICES = ids(6);

const resource = fc.constantFrom(...RESOURCES);
const socket = fc.nat(1);
const container = fc.record({
  kind: fc.constantFrom('init', 'sidecar', 'app'),
  limits: fc.dictionary(resource, fc.nat(2), { minKeys: 1 }),
});
const step = (weight, name, fields) => ({
  weight,
  arbitrary: fc.record({ name: fc.constant(name), ...fields }),
});
const steps = fc.array(
  fc.oneof(
    step(3, 'register', { resource, socket }),
    step(1, 'disconnect', { resource, socket }),
    step(1, 'sicken', { resource, socket, device: fc.nat(6) }),
    step(7, 'allocate', { containers: fc.array(container, { minLength: 1, maxLength: 3 }) }),
    step(2, 'retry', { pod: fc.nat() }),
    step(4, 'release', { pod: fc.nat() }),
    step(1, 'crash', { checkpoint: fc.constantFrom('kept', 'kept', 'lost', 'damaged') }),
    step(3, 'pause', { ms: fc.nat(25) }),
    step(3, 'settle', {}),
  ),
  { minLength: 40, maxLength: 60 },
);
/** How the plugins treat their calls in turn: a delay, or a failure. */
const moods = fc.array(
  fc.oneof({ weight: 8, arbitrary: fc.nat(15) }, { weight: 1, arbitrary: fc.constant('fail') }),
  { minLength: 20, maxLength: 20 },
);

test(
  'random steps never give a device to two pods, and never strand one',
  { timeout: 1_800_000 },
  async () => {
    const seen = { allocated: 0, waiting: 0, failed: 0, crashes: 0 };
    const property = fc.asyncProperty(steps, moods, (...drawn) => play(seen, ...drawn));
    await fc.assert(property, { seed: 20_261, numRuns: rounds(100), endOnFailure: true });
    if (process.env.CAULK_TEST_FULL) console.log(seen);
    for (const [what, count] of Object.entries(seen)) expect(count, what).toBeGreaterThan(0);
  },
);

async function play(seen, script, moodList) {
  await using scope = testScope();
  const node = await startNode(scope);
  const plugins = new Map();
  /** The model: each unfinished pod, with the devices that it has been told are its own. */
  const pods = new Map();
  const inFlight = [];
  const clashes = [];
  let calls = 0;
  let sinceCrash = new AbortController();

  const behave = async (call) => {
    const mood = moodList[calls++ % moodList.length];
    if (mood === 'fail') throw new Error('out of sorts');
    await call.sleep(mood);
  };
  const register = async ({ resource: resourceName, socket: n }) => {
    const known = plugins.get(resourceName + n);
    if (known) return void inFlight.push(known.register().catch(() => undefined));
    const socketName = `${resourceName.slice(-3)}${n}.sock`;
    const prefer = async ({ available }, call) => (await behave(call), available.toReversed());
    const options = {
      resourceName,
      socketName,
      devices: DEVICES,
      rootDir: node.rootDir,
      onError: () => undefined,
    };
    const hooks = {
      allocate: (_ids, call) => behave(call),
      prefer: resourceName === GPU ? prefer : undefined,
    };
    plugins.set(resourceName + n, await startDevicePlugin(scope, { ...options, ...hooks }));
  };
  // Not awaited by the script, so that releases and crashes fall in the middle of allocations.
  const ask = async (pod) => {
    const reply = await pod.allocate({ signal: sinceCrash.signal }).catch(() => undefined);
    if (!reply || !pods.has(pod)) return;
    seen[reply.outcome]++;
    if (reply.outcome === 'failed') return release(pod);
    if (reply.outcome === 'waiting') return;
    const perContainer = reply.containers.map(({ devices }) =>
      devices.flatMap((each) => each.ids.map((id) => `${each.resource} ${id}`)),
    );
    const own = [...new Set(perContainer.flat())].sort();
    const lasting = perContainer.filter((_, index) => pod.containers[index].kind !== 'init').flat();
    const wanted = pod.containers.map(({ limits }) =>
      Object.values(limits).reduce((a, b) => a + b),
    );
    if (new Set(lasting).size < lasting.length)
      clashes.push(`run ${pod.run} shares a device within itself`);
    if (perContainer.some(({ length }, index) => length !== wanted[index]))
      clashes.push(`run ${pod.run} got the wrong number`);
    if (pods.get(pod).length > 0 && pods.get(pod).join() !== own.join())
      clashes.push(`run ${pod.run} changed devices`);
    for (const [other, held] of pods) {
      if (other !== pod && held.some((device) => own.includes(device)))
        clashes.push(`runs ${other.run} and ${pod.run}`);
    }
    pods.set(pod, own);
  };
  const release = (pod) => void (pods.delete(pod) && pod.finish());
  const pick = (n) => [...pods.keys()][n % pods.size];

  const actions = {
    register,
    async disconnect({ resource: name, socket: n }) {
      await plugins.get(name + n)?.close();
      plugins.delete(name + n);
    },
    sicken({ resource: name, socket: n, device }) {
      plugins
        .get(name + n)
        ?.setDevices(DEVICES.map((id, index) => ({ id, healthy: index !== device })));
    },
    allocate({ containers: drawn }) {
      const inOrder = drawn.toSorted((a, b) => (a.kind === 'app') - (b.kind === 'app'));
      const containers = inOrder.map(({ kind, limits }, index) => app(limits, `c${index}`, kind));
      const pod = Object.assign(node.pod(containers), { containers });
      pods.set(pod, []);
      inFlight.push(ask(pod));
    },
    retry: ({ pod }) => void (pods.size > 0 && inFlight.push(ask(pick(pod)))),
    release: ({ pod }) => release(pick(pod)),
    async crash({ checkpoint }) {
      seen.crashes++;
      await node.restart(() => {
        if (checkpoint === 'lost') rmSync(node.checkpoint, { force: true });
        if (checkpoint === 'damaged') writeFileSync(node.checkpoint, '{"Data":');
      });
      // A request that died unread would otherwise take 5 s to fail.
      sinceCrash.abort();
      sinceCrash = new AbortController();
    },
    pause: ({ ms }) => scope.sleep(ms),
    // Or on a slow machine every pod would be gone before its answer came.
    settle: () => Promise.all(inFlight),
  };
  for (const name of RESOURCES) await register({ resource: name, socket: 0 });
  await Promise.all([...plugins.values()].map((plugin) => plugin.ready()));
  for (const each of script) await actions[each.name](each);
  await Promise.all(inFlight);
  expect(clashes).toEqual([]);

  // What is held is exactly what the model's pods were given.
  for (const [pod, own] of pods) if (own.length === 0) release(pod);
  const held = async () =>
    (await node.devices())
      .flatMap((d) => (d.holder ? `${d.resource} ${d.id} ${d.holder.run}` : []))
      .sort();
  await expect
    .poll(held)
    .toEqual([...pods].flatMap(([pod, own]) => own.map((device) => `${device} ${pod.run}`)).sort());

  // And once they have stopped, one pod can have every device.
  for (const pod of pods.keys()) release(pod);
  await Promise.all([...plugins.values()].map((plugin) => plugin.close()));
  for (const resourceName of RESOURCES) await node.plugin({ resourceName, devices: DEVICES });
  const greedy = node.pod([
    app(Object.fromEntries(RESOURCES.map((name) => [name, DEVICES.length]))),
  ]);
  expect(await greedy.allocate()).toMatchObject({ outcome: 'allocated' });
}
