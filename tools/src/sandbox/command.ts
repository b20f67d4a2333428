import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { findProgram, howToInstall, onPath, pathWithPrograms } from '../programs/find.js';
import { REPOSITORY } from '../repository.js';

/** With `host`, other terminals can reach what listens inside, and pods need `hostNetwork`. */
export type SandboxNetwork = 'private' | 'host';

/** The node's address in a sandbox with a private network. */
export const NODE_IP = '10.200.0.2';

/** Ends a sandbox, and all in it, at once. SIGKILL would leave its cgroup behind. */
export const END_SANDBOX = 'SIGHUP';

/** The network of the sandbox that this process is in, if it is in one. */
export function currentSandbox(): SandboxNetwork | undefined {
  const network = process.env.CAULK_SANDBOX;
  return network === 'private' || network === 'host' ? network : undefined;
}

/** The program and arguments that run `command` in a new sandbox, which ends if its parent dies. */
export function sandboxed(
  command: readonly string[],
  network: SandboxNetwork = 'private',
): [string, string[]] {
  const enter = ['bash', join(REPOSITORY, 'tools/sandbox/enter'), network];
  return ['setpriv', ['--pdeathsig', 'HUP', ...enter, ...command]];
}

/** Why this machine cannot make a sandbox, or undefined if it can. It finds out by making one. */
export function whyNoSandbox(network: SandboxNetwork = 'private'): string | undefined {
  if (process.platform !== 'linux') return 'namespaces need Linux';
  if (process.getuid?.() !== 0) return 'namespaces need root';
  const missing = ['setpriv', 'unshare', 'findmnt', 'mount'].find((name) => !onPath(name));
  if (missing) return `${missing} is missing: install util-linux`;
  if (network === 'private' && !findProgram('ip')) return howToInstall('ip');
  const { status, stderr } = spawnSync(...sandboxed(['true'], network), {
    env: { ...process.env, PATH: pathWithPrograms() },
    encoding: 'utf8',
    timeout: 60_000,
    killSignal: END_SANDBOX,
  });
  return status === 0 ? undefined : `this machine does not allow a sandbox: ${stderr.trim()}`;
}
