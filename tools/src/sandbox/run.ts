import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import type { Scope } from '@caulk/scope';
import { pathWithPrograms } from '../programs/find.js';
import { END_SANDBOX, sandboxed, type SandboxNetwork } from './command.js';

export interface SandboxOptions {
  network?: SandboxNetwork;
  /** Added to this process's environment. */
  env?: NodeJS.ProcessEnv;
  /** How long the command has to end after Ctrl-C, before all in the sandbox is killed. */
  graceMs?: number;
}

/**
 * Runs a command in a new sandbox on this terminal, and resolves to its exit code once the
 * sandbox is gone. Ctrl-C and SIGTERM are passed on to the command alone, and only once.
 */
export async function runInSandbox(
  parent: Scope,
  command: readonly string[],
  { network, env, graceMs = 30_000 }: SandboxOptions = {},
): Promise<number> {
  await using scope = parent.child('sandbox', network);
  scope.throwIfAborted();
  const child = spawn(...sandboxed(command, network), {
    env: { ...process.env, PATH: pathWithPrograms(), ...env },
    stdio: 'inherit',
    detached: true,
  });
  const exited = once(child, 'exit') as Promise<[number, null] | [null, NodeJS.Signals]>;
  scope.defer(() => child.kill(END_SANDBOX) && exited, 'process');

  let stopping = false;
  const stop = (signal: NodeJS.Signals): void => {
    if (stopping) return;
    stopping = true;
    child.kill(signal);
    scope.after(graceMs, () => child.kill(END_SANDBOX));
  };
  scope.on(process, 'SIGINT', () => stop('SIGINT'));
  scope.on(process, 'SIGTERM', () => stop('SIGTERM'));
  scope.on(process, 'SIGHUP', () => stop('SIGTERM'));

  const [code, signal] = await exited;
  return code ?? 128 + constants.signals[signal];
}
