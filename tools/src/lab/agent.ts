import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { program } from '../programs/find.js';
import { currentSandbox } from '../sandbox/command.js';
import { caulkCommand } from './caulk-command.js';
import { Daemon } from './daemon.js';
import { freePort } from './free-port.js';
import { NODE_NAME } from './kubelet.js';
import { type Manifests, manifestsIn } from './manifests.js';
import { run, runOk, type RunResult } from './process.js';
import { tempDir } from './temp-dir.js';

export interface AgentOptions {
  /** Without it, the agent is pointed at a socket that does not exist. */
  containerd?: { endpoint: string };
  split?: boolean;
  args?: readonly string[];
  env?: NodeJS.ProcessEnv;
  /** A KubeletConfiguration, such as `labKubeletConfig()`, or the text of one. */
  kubeletConfig?: object | string;
  rootDir?: string;
  manifestDir?: string;
  /** The path of a network namespace to run in. */
  network?: string | undefined;
}

export interface LabAgent extends Daemon, Manifests {
  readonly rootDir: string;
  /** All that it has logged, over all its starts. */
  logs: () => string;
  /** The log's errors, but for a write that was late: on a starved machine any write can be. */
  errors: () => string[];
  /** Runs a `caulk` command against this agent. */
  caulk: (...args: string[]) => Promise<RunResult>;
  /** The path of a file with what `caulk kubeconfig` prints, asked for once for each start. */
  kubeconfig: () => Promise<string>;
  kubectl: (...args: string[]) => Promise<RunResult>;
}

/** Runs `caulk up` from a bundle of the current source, and resolves once the agent is ready. */
export async function startAgent(scope: Scope, options: AgentOptions = {}): Promise<LabAgent> {
  // In memory, as the kubelet's is, so that another test's writes do not slow this agent's fsync.
  const directory = tempDir(scope, currentSandbox() === 'private' ? '/run' : undefined);
  const { rootDir = join(directory, 'root'), kubeletConfig, containerd } = options;
  const manifests = manifestsIn(options.manifestDir ?? join(directory, 'manifests'));
  const command = caulkCommand();
  const args = [
    ...['up', '--root-dir', rootDir, '--pod-manifest-path', manifests.manifestDir],
    ...['--hostname-override', NODE_NAME],
    ...['--container-runtime-endpoint', containerd?.endpoint ?? `unix://${directory}/none.sock`],
  ];
  if (kubeletConfig) {
    const text = typeof kubeletConfig === 'string' ? kubeletConfig : JSON.stringify(kubeletConfig);
    writeFileSync(join(directory, 'kubelet.yaml'), text);
    args.push('--config', join(directory, 'kubelet.yaml'));
  }
  // A cluster's node sets kernel tunables and iptables chains, which must not be the machine's.
  if (
    options.args?.some((arg) => /^--kubeconfig(=|$)/.test(arg)) &&
    currentSandbox() !== 'private'
  ) {
    throw new Error(
      'an agent with --kubeconfig runs only in a sandbox: name the test file *.lab.test.ts',
    );
  }
  if (options.split) args.push('--split');
  // Outside a sandbox, the default ports and the pods' log directory are the machine's.
  if (currentSandbox() !== 'private') {
    args.push('--port', `${await freePort()}`, '--healthz-port', `${await freePort()}`);
  }
  const logsDir = currentSandbox() ? {} : { CAULK_POD_LOGS_DIR: join(directory, 'logs') };

  const agent = new Daemon(scope, {
    label: 'caulk up',
    command,
    args: [...args, ...(options.args ?? [])],
    env: { CAULK_KUBECONFIG: '', ...logsDir, ...options.env },
    network: options.network,
    ready: (started) => started.waitForOutput('agent is ready'),
  });
  await agent.start();

  const env = { CAULK_ROOT_DIR: rootDir };
  let written: { pid: number; path: Promise<string> } | undefined;
  const writeKubeconfig = async (): Promise<string> => {
    const path = join(directory, 'kubeconfig');
    writeFileSync(path, await runOk(scope, command, ['kubeconfig'], { env }), { mode: 0o600 });
    return path;
  };
  const kubeconfig = (): Promise<string> => {
    if (written?.pid !== agent.pid) written = { pid: agent.pid, path: writeKubeconfig() };
    return written.path;
  };
  return Object.assign(agent, manifests, {
    rootDir,
    logs: () => agent.output(),
    errors: () =>
      agent
        .output()
        .split('\n')
        .filter((line) => line.includes('"level":"error"') && !line.includes('slows the disk')),
    caulk: (...args: string[]) =>
      options.network
        ? run(scope, 'nsenter', [`--net=${options.network}`, command, ...args], { env })
        : run(scope, command, args, { env }),
    kubeconfig,
    kubectl: async (...args: string[]) =>
      run(scope, program('kubectl'), args, {
        // It keeps a cache under HOME.
        env: { KUBECONFIG: await kubeconfig(), HOME: directory },
      }),
  });
}
