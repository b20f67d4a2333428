import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { type DevicePlugin, type DevicePluginOptions, startDevicePlugin } from '@caulk/plugin-kit';
import type { Scope } from '@caulk/scope';
import { type LabContainerd, startContainerd } from '../../lab/containerd.js';
import { removeTree } from '../../lab/temp-dir.js';
import { type Contender, ROOT_DIR, untilItWorks } from './contender.js';
import { Beacon, type PodPlan } from './pods.js';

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

export async function startRig(scope: Scope): Promise<Rig> {
  const containerd = await startContainerd(scope);
  const runtime = new Runtime(scope, realEnv, {
    containerRuntimeEndpoint: containerd.endpoint,
    runtimeRequestTimeoutMs: 60_000,
  });
  return { containerd, runtime, beacon: await Beacon.listen(scope) };
}

/** So that the next agent inherits nothing. */
export async function clearNode({ runtime }: Rig): Promise<void> {
  for (const { id } of (await runtime.call('listPodSandbox', { filter: undefined })).items) {
    await runtime.call('stopPodSandbox', { podSandboxId: id });
    await runtime.call('removePodSandbox', { podSandboxId: id });
  }
  for (const entry of readdirSync(ROOT_DIR)) await removeTree(join(ROOT_DIR, entry));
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

export function startPlugin(scope: Scope, options: DevicePluginOptions): Promise<DevicePlugin> {
  return startDevicePlugin(scope, { rootDir: ROOT_DIR, ...options });
}
