import { readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { startDevicePlugin } from '@caulk/plugin-kit';
import {
  caulkCommand,
  Daemon,
  manifestsIn,
  mountsUnder,
  NODE_NAME,
  runOk,
  startAgent,
  tempDir,
} from '@caulk/tools/lab';
import { expect, vi } from 'vitest';
import { podCgroups, startMachine } from '../pods/node.js';

export const RESOURCE = 'example.com/widget';
export const PATIENT = { timeout: 60_000, interval: 200 };

/** A node that the release runs, with a plugin that has two devices. */
export async function startReleasedNode(scope, release: string, { throughSymlink = false } = {}) {
  // Built now, so that the upgrade takes no longer than an operator's.
  const today = caulkCommand();
  const machine = await startMachine(scope);
  const { containerd, runtime } = machine;
  const directory = tempDir(scope, '/run');
  const rootDir = join(directory, 'root');
  const { manifestDir, writeManifest, removeManifest } = manifestsIn(join(directory, 'manifests'));

  symlinkSync(directory, join(directory, 'link'));
  const oldRootDir = throughSymlink ? join(directory, 'link/root') : rootDir;
  const old = new Daemon(scope, {
    label: 'the released caulk up',
    command: release,
    args: [
      ...['up', '--root-dir', oldRootDir, '--pod-manifest-path', manifestDir],
      ...['--hostname-override', NODE_NAME, '--container-runtime-endpoint', containerd.endpoint],
    ],
    env: { CAULK_KUBECONFIG: '' },
    ready: (started) => started.waitForOutput('agent is ready'),
  });
  await old.start();

  const allocations: string[][] = [];
  await startDevicePlugin(scope, {
    resourceName: RESOURCE,
    devices: ['w0', 'w1'],
    rootDir,
    allocate: (ids) => {
      allocations.push(ids);
      return { envs: { WIDGET: ids.join() } };
    },
  });

  /** Asks the running agent with the command of its own version. */
  const caulk = (...args: string[]) =>
    runOk(scope, old.running ? release : today, args, {
      env: { CAULK_ROOT_DIR: rootDir },
    });
  const pathsIn = (path: string) => readdirSync(path).map((name) => join(path, name));

  return {
    ...machine,
    allocations,
    caulk,
    json: async (...args: string[]) => JSON.parse(await caulk(...args, '-o', 'json')),
    write: (name, spec) => writeManifest(name, machine.manifest(name, spec)),
    remove: removeManifest,

    async upgrade() {
      expect(await old.stop()).toMatchObject({ code: 0 });
      return startAgent(scope, { containerd, rootDir, manifestDir });
    },

    /** The IDs of the pods' sandboxes and containers, with the state of each, by the runtime's word. */
    async inRuntime(...names: string[]) {
      const lists = names.flatMap((name) => [machine.sandboxes(name), machine.containers(name)]);
      const items = (await Promise.all(lists)).flat();
      return Object.fromEntries(items.map(({ id, state }) => [id, state]));
    },

    async execIn(name: string, ...cmd: string[]) {
      const [{ id: containerId }] = await machine.containers(name);
      const { stdout, stderr } = await runtime.call('execSync', { containerId, cmd, timeout: 30n });
      return Buffer.concat([stdout, stderr]).toString();
    },

    async expectEmptyWithoutPods() {
      for (const file of readdirSync(manifestDir)) removeManifest(file);
      const leftovers = async () => [
        ...(await machine.sandboxes()).map(({ metadata }) => `sandbox ${metadata.name}`),
        ...(await machine.containers()).map(({ metadata }) => `container ${metadata.name}`),
        ...mountsUnder(rootDir),
        ...[join(rootDir, 'pods'), '/var/log/pods', '/var/log/containers'].flatMap(pathsIn),
        ...podCgroups(),
      ];
      await expect.poll(leftovers, PATIENT).toEqual([]);
      await vi.waitFor(() => caulk('leaks'), PATIENT);
    },
  };
}
