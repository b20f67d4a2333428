import { printable } from '@caulk/pod-spec';
import { messageOf, Scope } from '@caulk/scope';

/** Longer than a service's own deadline, so that the service names what is stuck. */
const SHUTDOWN_TIMEOUT_MS = 15_000;
/** How long a reader has for the last output, once a signal has asked for the end. */
const FLUSH_TIMEOUT_MS = 1_000;
const DISK_TIMEOUT_MS = 3_000;
const DISK_POLL_MS = 20;

/** Ends a program with a code and no message, for one that has already said why. */
export class ExitCode extends Error {
  override readonly name = 'ExitCode';
  readonly code: number;

  constructor(code: number) {
    super(`exit code ${code}`);
    this.code = code;
  }
}

export function printError(message: string): void {
  process.stderr.write(`caulk: ${printable(message)}\n`);
}

/**
 * Runs `main` as the whole of this process, in a scope that closes at Ctrl-C or SIGTERM.
 * A failure is one line with no stack trace, and exit code 1.
 */
export async function runProcess(
  name: string,
  main: (scope: Scope) => Promise<unknown>,
): Promise<void> {
  const root = Scope.root('process', String(process.pid), {
    onError: (error) => printError(messageOf(error)),
  });
  const scope = root.child('command', name, { closeTimeoutMs: SHUTDOWN_TIMEOUT_MS });
  const signalled = new Promise<void>((resolve) => {
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) root.on(process, signal, resolve);
  });
  void signalled.then(() => scope.end());
  // A reader such as `head` may leave early.
  process.stdout.on('error', () => undefined);

  try {
    await main(scope);
  } catch (error) {
    if (!scope.aborted) fail(error);
  }
  await scope.close().catch(fail);
  process.stdout.write('', () => void exit(root));
  void signalled.then(() => root.after(FLUSH_TIMEOUT_MS, () => exit(root)));
}

/** `process.exit` waits for the worker threads, and so for good if one is on a disk that hangs. */
async function exit(root: Scope): Promise<void> {
  const usesDisk = (): boolean =>
    process.getActiveResourcesInfo().some((kind) => kind.startsWith('FSReq'));
  for (let waitedMs = 0; usesDisk(); waitedMs += DISK_POLL_MS) {
    if (waitedMs >= DISK_TIMEOUT_MS) process.kill(process.pid, 'SIGKILL');
    await root.sleep(DISK_POLL_MS);
  }
  process.exit();
}

export function untilClosed(scope: Scope): Promise<void> {
  return new Promise((resolve) => scope.onAbort(resolve));
}

function fail(error: unknown): void {
  process.exitCode = error instanceof ExitCode ? error.code : 1;
  if (error instanceof ExitCode) return;
  printError(messageOf(error));
  if (process.env.CAULK_LOG_LEVEL === 'debug') console.error(error);
}
