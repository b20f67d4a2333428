import { existsSync, readdirSync, rmdirSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { type DevicePlugin, type DevicePluginOptions, startDevicePlugin } from '@caulk/plugin-kit';
import type { Scope } from '@caulk/scope';
import { type LabContainerd, startContainerd } from '../../lab/containerd.js';
import { removeTree } from '../../lab/temp-dir.js';
import { type Contender, ROOT_DIR, untilItWorks } from './contender.js';
import { diskDir, moveToDisk } from './disk.js';
import { inTurns } from './in-turns.js';
import { Beacon, type PodPlan } from './pods.js';

export const POD_LOGS_DIR = '/var/log/pods';
const CGROUPS = '/sys/fs/cgroup';

/** All of a node but its agent. */
export interface Rig {
  containerd: LabContainerd;
  runtime: Runtime;
  beacon: Beacon;
}

/** A rig with an agent on it, for as long as `scope` lasts. */
export interface Trial extends Rig {
  scope: Scope;
  contender: Contender;
}

/** With `onDisk`, what the agent and containerd store is not in the sandbox's memory. */
export async function startRig(scope: Scope, { onDisk = false } = {}): Promise<Rig> {
  if (onDisk) await moveToDisk(scope, ROOT_DIR);
  const containerd = await startContainerd(scope, onDisk ? { root: diskDir(scope) } : {});
  const runtime = new Runtime(scope, realEnv, {
    containerRuntimeEndpoint: containerd.endpoint,
    runtimeRequestTimeoutMs: 60_000,
  });
  return { containerd, runtime, beacon: await Beacon.listen(scope) };
}

function removeCgroup(path: string): void {
  if (!existsSync(path)) return;
  for (const entry of readdirSync(path, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(path, entry.name));
  }
  rmdirSync(path);
}

/** So that the next agent inherits nothing. */
export async function clearNode({ runtime }: Rig): Promise<void> {
  const { items } = await runtime.call('listPodSandbox', { filter: undefined });
  await inTurns(items, 8, async ({ id }) => {
    await runtime.call('stopPodSandbox', { podSandboxId: id });
    await runtime.call('removePodSandbox', { podSandboxId: id });
  });
  for (const entry of readdirSync(ROOT_DIR)) await removeTree(join(ROOT_DIR, entry));
  for (const logs of [POD_LOGS_DIR, '/var/log/containers']) await removeTree(logs);
  // Cgroup v2 has one tree, and v1 has one for each controller.
  for (const tree of ['', ...readdirSync(CGROUPS)]) removeCgroup(join(CGROUPS, tree, 'kubepods'));
}

export function numbered(prefix: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => `${prefix}-${index}`);
}

/** Saves all at once, and resolves when the last one runs. */
export async function runPods(
  { beacon, contender }: Trial,
  names: readonly string[],
  plan: Omit<PodPlan, 'name'> = {},
): Promise<void> {
  await Promise.all(names.map((name) => beacon.run({ ...plan, name }, contender.save)));
}

/** An agent may learn of a container some time after it runs. */
export async function untilReachable({ scope, contender }: Trial, pod: string): Promise<void> {
  await untilItWorks(scope, `exec in ${pod}`, () => contender.exec(pod, ['true']));
}

/** Resolves when the runtime runs none of these pods' sandboxes. */
export async function removePods(trial: Trial, names: readonly string[]): Promise<void> {
  const { scope, contender, runtime } = trial;
  await Promise.all(names.map(async (name) => contender.remove(name)));
  const stopped = async (): Promise<void> => {
    const ready = { id: '', labelSelector: {}, state: { state: 0 } };
    const { items } = await runtime.call('listPodSandbox', { filter: ready });
    const running = items.map(({ metadata }) => metadata?.name.replace(/-node$/, ''));
    if (names.some((name) => running.includes(name))) throw new Error('a pod is still there');
  };
  await untilItWorks(scope, 'pods to stop', stopped, 10 + names.length);
}

/** When no pod has a directory. The kubelet removes dead sandboxes up to a minute later. */
export async function untilCleanedUp({ scope }: Trial): Promise<void> {
  await untilItWorks(scope, "the pods' directories to go", async () => {
    const [left] = await readdir(join(ROOT_DIR, 'pods'));
    if (left) throw new Error(`the directory of pod ${left} is still there`);
  });
}

export function startPlugin(scope: Scope, options: DevicePluginOptions): Promise<DevicePlugin> {
  return startDevicePlugin(scope, { rootDir: ROOT_DIR, ...options });
}
