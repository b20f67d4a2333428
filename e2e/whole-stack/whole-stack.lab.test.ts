import { servicesOf } from '@caulk/contracts';
import { testScope } from '@caulk/scope/testing';
import {
  caulkCommand,
  describeWith,
  rounds,
  spawnOwned,
  startAgent,
  startContainerd,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import {
  holdings,
  POD,
  RESOURCE,
  roundTrip,
  startWidgets,
  statusBecomes,
  statusOf,
} from './round-trip.js';

const ROUNDS = rounds(50, 2);
const SERVICES = servicesOf(false);

async function setUp(scope, split) {
  const containerd = await startContainerd(scope);
  const env = { CAULK_DEVICE_EXPIRY: '100ms' };
  return { containerd, agent: await startAgent(scope, { containerd, split, env }) };
}

/** What is on its way out shows in one look, but not in two alike. */
async function settledHoldings(agent, containerd) {
  await statusBecomes(agent, { plugins: [], devices: [] });
  let last;
  const unchanged = async () => {
    const earlier = last;
    last = await holdings(agent, containerd);
    return JSON.stringify(earlier) === JSON.stringify(last);
  };
  await expect.poll(unchanged, { timeout: 45_000 }).toBe(true);
  return last;
}

describeWith(['containerd', 'nats-server', 'kubectl'], 'the whole stack', () => {
  test.each([
    ['in one process', false],
    ['split, with each service killed once', true],
  ])(
    `${ROUNDS} lives of a plugin and a pod leave nothing behind, %s`,
    { timeout: 120_000 + ROUNDS * 20_000 },
    async (_, split) => {
      await using scope = testScope();
      const { agent, containerd } = await setUp(scope, split);
      // Connections to the runtime are dialled on first use, and then kept.
      await roundTrip(scope, agent, -1);
      const before = await settledHoldings(agent, containerd);
      expect(before).toMatchObject({ containers: '', tasks: '', podDirectories: [], podLogs: [] });

      const killed = [];
      for (let round = 0; round < ROUNDS; round++) {
        await roundTrip(scope, agent, round, async (service) => {
          // Spread over all rounds but the last, in which each service dials again.
          const due = Math.floor((SERVICES.indexOf(service) * (ROUNDS - 1)) / SERVICES.length);
          if (!split || round !== due) return;
          const pidOf = async () =>
            (await statusOf(agent)).services.find(({ name }) => name === service).pid;
          await expect.poll(pidOf).toBeDefined();
          process.kill(await pidOf(), 'SIGKILL');
          killed.push(service);
        });
      }

      expect(killed.sort()).toEqual(split ? [...SERVICES].sort() : []);
      await expect.poll(() => holdings(agent, containerd), { timeout: 30_000 }).toEqual(before);
      expect(await agent.caulk('leaks')).toMatchObject({ code: 0, stdout: 'No leaks.\n' });
      expect(agent.errors()).toEqual([]);
    },
  );

  test(
    'a pod outlives SIGTERM and SIGKILL of the agent, and its life is in the events',
    { timeout: 120_000 },
    async () => {
      await using scope = testScope();
      const { agent, containerd } = await setUp(scope, false);
      await (await startWidgets(scope, agent, 'kubelet', 'widget-a')).ready();
      agent.writeManifest('holder', POD);
      const held = { pods: [{ phase: 'Running' }], devices: [{ allocatable: 1, free: 0 }] };
      await statusBecomes(agent, held);
      const tasks = async () => (await containerd.ctr('tasks', 'list')).split('\n').sort();
      const running = await tasks();

      for (const signal of ['SIGTERM', 'SIGKILL']) {
        await agent.stop(signal);
        expect(await tasks()).toEqual(running);
        await agent.start();
        await statusBecomes(agent, held);
        expect(await tasks()).toEqual(running);
      }
      expect((await agent.kubectl('logs', 'holder-node')).stdout).toBe('holding widget-a\n');
      expect((await agent.kubectl('get', 'pods')).stdout).toMatch(/holder-node +1\/1 +Running +0/);

      const follow = (...args) =>
        spawnOwned(scope, caulkCommand(), [...args, '--root-dir', agent.rootDir]);
      const events = follow('events', '--follow', '--pod', 'holder', '-o', 'json');
      const screen = follow('status', '--watch');
      await Promise.all([events.waitForOutput('pod-started'), screen.waitForOutput('holder-node')]);
      agent.removeManifest('holder');
      await Promise.all([events.waitForOutput('pod-terminated'), screen.waitForOutput('No pods')]);
      const names = events
        .stdout()
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line).name);
      expect(names.filter((name) => /^pod-(started|stopping|terminated)$/.test(name))).toEqual([
        'pod-started',
        'pod-stopping',
        'pod-terminated',
      ]);
      const ofPlugin = (await agent.caulk('events', '--plugin', RESOURCE)).stdout;
      expect(ofPlugin).toMatch(/devices-allocated .*pod=default\/holder-node/);
      expect(ofPlugin).not.toContain('pod-started');
      expect(await screen.stop('SIGINT')).toEqual({ code: 0, signal: null });
    },
  );
});
