import { type ChildProcess, spawn } from 'node:child_process';
import type { Duplex } from 'node:stream';
import { ownSocket, Scope } from '@caulk/scope';

const STOP_TIMEOUT_MS = 5_000;
/** For the last lines of a child that has ended, which may say why. */
const LAST_OUTPUT_MS = 500;

/**
 * Becomes the program, and leaves a guard on descriptor 3. If that closes with no line sent,
 * the parent has died, however it did, and the guard kills the program.
 */
const WITH_GUARD = '{ read -r _ <&3 || kill -9 $$; } >/dev/null 2>&1 & exec "$@" 3<&-';

export interface Child {
  process: ChildProcess;
  /** How it ended, such as `code 1` or `SIGKILL`. */
  exited: Promise<string>;
}

export interface ChildOptions {
  env?: NodeJS.ProcessEnv;
  stdout: 'ignore' | 'pipe';
}

/** Starts a program that ends when `scope` closes, and also when this process is killed. */
export function spawnChild(scope: Scope, command: string[], options: ChildOptions): Child {
  scope.throwIfAborted();
  const child = spawn('/bin/sh', ['-c', WITH_GUARD, 'caulk', ...command], {
    env: options.env,
    // A child that inherited this process's output would make every write to it block.
    stdio: ['ignore', options.stdout, 'pipe', 'pipe'],
    // In a group of its own, Ctrl-C does not reach it, and the stop keeps its order.
    detached: true,
  });
  const guard = ownSocket(scope, child.stdio[3] as Duplex);
  for (const output of [child.stdout, child.stderr]) if (output) ownSocket(scope, output);
  const exited = new Promise<string>((resolve) => {
    child.on('error', (error) => resolve(error.message));
    child.on('exit', (code, signal) => {
      guard.end('\n');
      resolve(signal ?? `code ${code ?? 0}`);
    });
  });
  const closed = new Promise((resolve) => child.on('close', resolve));
  scope.defer(() => stop(child, exited, closed), 'process');
  return { process: child, exited };
}

async function stop(
  child: ChildProcess,
  exited: Promise<string>,
  closed: Promise<unknown>,
): Promise<void> {
  // The child's own scope has aborted by now, and would refuse a timer.
  await using scope = Scope.root('stop');
  scope.after(STOP_TIMEOUT_MS, () => child.kill('SIGKILL'));
  child.kill('SIGTERM');
  // One that was stopped would not act on it.
  child.kill('SIGCONT');
  await exited;
  await scope.wait(closed, LAST_OUTPUT_MS).catch(() => undefined);
}
