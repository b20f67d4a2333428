import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { openDescriptors, walkCensus } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { BUSYBOX_IMAGE, mountsUnder } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { connectToAgent } from '../../apps/cli/src/commands/command.js';
import { readStatus } from '../../apps/cli/src/status/read.js';

export const RESOURCE = 'example.com/widget';
const PATIENT = { timeout: 45_000, interval: 100 };

export const POD = {
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'holder' },
  spec: {
    containers: [
      {
        name: 'main',
        image: BUSYBOX_IMAGE,
        command: ['sh', '-c', 'trap exit TERM; echo "holding $WIDGETS"; sleep 3600 & wait'],
        resources: { limits: { [RESOURCE]: 1 } },
      },
    ],
  },
};

/** What `caulk status` shows, without a new process for each look. */
export async function statusOf(agent) {
  await using scope = testScope();
  return await readStatus(scope, await connectToAgent(scope, agent));
}

/** Resolves once `caulk status` shows all services ready, and these parts as given. */
export function statusBecomes(agent, expected) {
  const read = async () => {
    const status = await statusOf(agent);
    return { ...status, ready: status.services.every(({ state }) => state === 'ready') };
  };
  return expect.poll(read, PATIENT).toMatchObject({ ready: true, ...expected });
}

export function startWidgets(scope, agent, route, id) {
  return startDevicePlugin(scope, {
    rootDir: agent.rootDir,
    route,
    resourceName: RESOURCE,
    devices: [id],
    allocate: (ids) => ({ envs: { WIDGETS: ids.join() } }),
    onError: () => {},
  });
}

/** One life of a plugin and a pod. `before(service)` is called just as that service is needed. */
export async function roundTrip(parent, agent, round, before = async () => {}) {
  await using scope = parent.child('round');
  const id = `widget-${round}`;
  await before('plugin-watcher');
  const plugin = await startWidgets(scope, agent, round % 2 ? 'kubelet' : 'watcher', id);
  await plugin.ready();

  agent.writeManifest('holder', POD);
  await before('pod-runner');
  await statusBecomes(agent, {
    pods: [{ phase: 'Running' }],
    devices: [{ allocatable: 1, free: 0 }],
  });
  await before('device-manager');
  await before('stream-proxy');
  await statusBecomes(agent, { devices: [{ allocatable: 1, free: 0 }] });
  const exec = await agent.kubectl('exec', 'holder-node', '--', 'sh', '-c', 'echo $WIDGETS');
  expect(exec).toMatchObject({ code: 0, stdout: `${id}\n` });

  agent.removeManifest('holder');
  await before('pod-killer');
  await statusBecomes(agent, { pods: [], terminations: [], devices: [{ free: 1 }] });
  expect(plugin.streams.open).toBe(1);
}

/** Such as a poll of the runtime. One that had leaked would be older. */
const isInFlight = ({ kind, ageMs }) =>
  /^(grpc-call|bus-request|bus-handler)$/.test(kind) && ageMs < 1_000;

/** What the agent holds, by its own word and by the kernel's and the runtime's. */
export async function holdings(agent, containerd) {
  const { services } = JSON.parse((await agent.caulk('inspect', '-o', 'json')).stdout);
  const pids = {
    agent: agent.pid,
    ...Object.fromEntries(services.map(({ service, pid }) => [service, pid])),
  };
  const descriptors = (pid) =>
    [...openDescriptors(pid).values()].map((target) => target.replace(/\[\d+\]/, '')).sort();
  return {
    census: services
      .flatMap(({ census }) => [...walkCensus(census)])
      .filter(([, scope]) => !isInFlight(scope))
      .map(([path, { holds }]) => `${path}: ${Object.entries(holds).sort().join(' ')}`)
      .sort(),
    descriptors: Object.fromEntries(
      Object.entries(pids).map(([name, pid]) => [name, descriptors(pid)]),
    ),
    containers: await containerd.ctr('containers', 'list', '--quiet'),
    tasks: await containerd.ctr('tasks', 'list', '--quiet'),
    podDirectories: readdirSync(join(agent.rootDir, 'pods')),
    podLogs: readdirSync('/var/log/pods'),
    mounts: mountsUnder(agent.rootDir),
  };
}
