import { spawn } from 'node:child_process';
import { Scope } from '@caulk/scope';

const STOP_GRACE_MS = 3_000;
const STDERR = 2;

/** Runs the plugin until `scope` closes. Resolves, with how it ended, if it ends before that. */
export function runPlugin(scope: Scope, [command = '', ...parameters]: string[]): Promise<string> {
  // In a group of its own, so that what a wrapper script starts is stopped with it.
  const child = spawn(command, parameters, { stdio: ['ignore', STDERR, STDERR], detached: true });
  const ended = new Promise<string>((resolve) => {
    child.once('error', ({ message }) => resolve(`could not be started (${message})`));
    child.once('exit', (code, signal) =>
      resolve(`ended with ${signal ?? `exit code ${code ?? 0}`}`),
    );
  });
  const signalGroup = (signal: NodeJS.Signals): void => {
    try {
      if (child.pid !== undefined) process.kill(-child.pid, signal);
    } catch {
      // The whole group has ended.
    }
  };
  scope.defer(async () => {
    signalGroup('SIGTERM');
    // The owner has aborted by now, and would refuse a timer.
    await using grace = Scope.root('plugin-stop');
    await grace.wait(ended, STOP_GRACE_MS).catch(() => undefined);
    signalGroup('SIGKILL');
  }, 'process');
  return ended;
}
