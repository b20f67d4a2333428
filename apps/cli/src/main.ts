import { messageOf, Scope } from '@caulk/scope';
import { CommanderError } from 'commander';
import { ExitCode } from './exit-code.js';
import { printError } from './output/print.js';
import { createProgram } from './program.js';

/** Longer than a service's own deadline, so that the service names what is stuck. */
const SHUTDOWN_TIMEOUT_MS = 15_000;

function exitCodeOf(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode;
  if (error instanceof ExitCode) return error.code;
  printError(messageOf(error));
  if (process.env['CAULK_LOG_LEVEL'] === 'debug') console.error(error);
  return 1;
}

async function main(): Promise<number> {
  const root = Scope.root('process', String(process.pid), {
    onError: (error) => printError(messageOf(error)),
  });
  const scope = root.child('command', process.argv[2], { closeTimeoutMs: SHUTDOWN_TIMEOUT_MS });
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) root.on(process, signal, () => scope.end());
  // A reader such as `head` may leave early.
  process.stdout.on('error', () => undefined);

  let code = 0;
  try {
    await createProgram(scope).parseAsync();
  } catch (error) {
    if (!scope.aborted) code = exitCodeOf(error);
  }
  try {
    await scope.close();
  } catch (error) {
    code = exitCodeOf(error);
  }
  return code || Number(process.exitCode ?? 0);
}

const code = await main();
process.stdout.write('', () => process.exit(code));
