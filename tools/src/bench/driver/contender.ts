import { retry, type Scope } from '@caulk/scope';
import { startAgent } from '../../lab/agent.js';
import type { LabContainerd } from '../../lab/containerd.js';
import type { Daemon } from '../../lab/daemon.js';
import { labKubeletConfig, startKubelet } from '../../lab/kubelet.js';
import { type Manifests, manifestsIn } from '../../lab/manifests.js';
import { processTree } from '../../lab/proc.js';
import { tempDir } from '../../lab/temp-dir.js';
import { execUrl, getPage, runCommand } from './clients.js';
import { type BenchPod, manifestOf } from './pods.js';

/** The kubelet looks for device plugins here, whatever it is told. */
export const ROOT_DIR = '/var/lib/kubelet';
const READY_TIMEOUT_MS = 60_000;

/** The defaults that the lab turns off. It then differs only in its API and its machine's limits. */
const DEFAULT_SETTINGS = {
  cgroupsPerQOS: true,
  enforceNodeAllocatable: ['pods'],
  makeIPTablesUtilChains: true,
  imageGCHighThresholdPercent: 85,
};

export type AgentName = 'kubelet' | 'caulk' | 'split';

/** What runs pods, as the driver sees it. */
export interface Contender {
  /** Starts a pod, in place of any other of its name. */
  save: (pod: BenchPod) => Promise<void> | void;
  remove: (name: string) => Promise<void> | void;
  /** Resolves to the size of the output. */
  exec: (pod: string, command: string[]) => Promise<number>;
  /** The agent and its children. The bare runtime has none. */
  processes: () => number[];
}

interface ContenderOptions {
  /** For Caulk alone. */
  env?: NodeJS.ProcessEnv;
  /** Makes it a node of that cluster. */
  kubeconfig?: string;
}

/** Starts an agent. All get the same KubeletConfiguration, directories and port. */
export async function startContender(
  scope: Scope,
  name: AgentName,
  containerd: LabContainerd,
  { env = {}, kubeconfig }: ContenderOptions = {},
): Promise<Contender> {
  const { manifestDir } = manifestsIn(`${tempDir(scope)}/manifests`);
  const args = kubeconfig === undefined ? [] : ['--kubeconfig', kubeconfig];
  const shared = { containerd, manifestDir, rootDir: ROOT_DIR, args };
  const agent: Daemon & Manifests =
    name === 'kubelet'
      ? await startKubelet(scope, { ...shared, config: DEFAULT_SETTINGS })
      : await startAgent(scope, {
          ...shared,
          kubeletConfig: labKubeletConfig(DEFAULT_SETTINGS),
          split: name === 'split',
          env,
        });
  await untilItWorks(scope, `${name}'s API`, () => getPage(scope, '/pods'));
  return {
    save: (pod) => void agent.writeManifest(pod.name, manifestOf(pod)),
    remove: agent.removeManifest,
    exec: (pod, command) => runCommand(scope, execUrl(pod, command)),
    processes: () => processTree(agent.pid),
  };
}

export async function untilItWorks<Result>(
  parent: Scope,
  what: string,
  attempt: (scope: Scope) => Promise<Result>,
  intervalMs = 50,
): Promise<Result> {
  await using scope = parent.child('wait', what);
  const attempts = retry(scope, { firstDelayMs: intervalMs, maxDelayMs: intervalMs }, attempt);
  return await scope.wait(attempts, READY_TIMEOUT_MS, what);
}
