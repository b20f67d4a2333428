import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import type { Socket } from 'node:net';
import { basename } from 'node:path';
import { ownSocket, Scope } from '@caulk/scope';
import { OutputTail, showOnFailure } from './output.js';

const STOP_GRACE_MS = 8_000;
const DRAIN_MS = 1_000;
const DEFAULT_TIMEOUT_MS = 60_000;

export interface SpawnOptions {
  /** Added to this process's environment. */
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  /** Prints the last lines of output under this name if the test fails. */
  label?: string;
  /** Starts it in a session of its own, where the terminal's Ctrl-C does not reach it. */
  detached?: boolean;
}

export interface RunOptions extends SpawnOptions {
  input?: string | Uint8Array;
  timeoutMs?: number;
}

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

export interface RunResult extends Exit {
  stdout: string;
  stderr: string;
}

export interface OwnedProcess {
  readonly child: ChildProcessWithoutNullStreams;
  readonly pid: number;
  readonly running: boolean;
  /** Resolves when it has ended and its output has been read. */
  readonly exited: Promise<Exit>;
  stdout(): string;
  stderr(): string;
  /** Both streams, in the order of arrival. */
  output(): string;
  /** Rejects, with the last lines of output, if the process ends first or the time is up. */
  waitForOutput(pattern: string | RegExp, timeoutMs?: number): Promise<void>;
  /** Sends a signal and waits for the end, with SIGKILL if that takes too long. */
  stop(signal?: NodeJS.Signals): Promise<Exit>;
  kill(): Promise<Exit>;
}

/** Starts a program that is stopped, and waited for, when `parent` closes. */
export function spawnOwned(
  parent: Scope,
  command: string,
  args: readonly string[] = [],
  { env, cwd, label, detached }: SpawnOptions = {},
): OwnedProcess {
  parent.throwIfAborted();
  const name = label ?? basename(command);
  const child = spawn(command, args, { env: { ...process.env, ...env }, cwd, detached });
  const scope = parent.child('process', name);
  for (const pipe of [child.stdin, child.stdout, child.stderr]) ownSocket(scope, pipe as Socket);

  const [stdout, stderr, output] = [new OutputTail(), new OutputTail(), new OutputTail()];
  const recordInto = (tail: OutputTail) => (chunk: Buffer | string) => {
    tail.add(chunk);
    output.add(chunk);
  };
  child.stdout.on('data', recordInto(stdout));
  child.stderr.on('data', recordInto(stderr));
  child.on('error', (error) => recordInto(stderr)(`${error.message}\n`));

  let running = true;
  const exited = new Promise<Exit>((resolve) => {
    const finish = (code: number | null, signal: NodeJS.Signals | null): void => {
      running = false;
      resolve({ code, signal });
      scope.end();
    };
    child.once('close', finish);
    // A process that it left behind may hold the pipes open for good.
    child.once('exit', (code, signal) => {
      void waitAtMost(DRAIN_MS, exited).then(() => finish(code, signal));
    });
  });
  if (label) showOnFailure(label, output, () => running);

  const stop = async (signal: NodeJS.Signals = 'SIGTERM'): Promise<Exit> => {
    if (child.pid !== undefined && child.kill(signal)) {
      await waitAtMost(STOP_GRACE_MS, exited);
      child.kill('SIGKILL');
    }
    return exited;
  };
  scope.defer(() => stop(), 'process');

  const waitForOutput = async (
    pattern: string | RegExp,
    timeoutMs = DEFAULT_TIMEOUT_MS,
  ): Promise<void> => {
    await using waiting = parent.child('wait for output', name);
    const seen = new Promise<void>((resolve, reject) => {
      const check = (): void => {
        const text = output.text();
        if (typeof pattern === 'string' ? text.includes(pattern) : pattern.test(text)) resolve();
      };
      waiting.on(child.stdout, 'data', check);
      waiting.on(child.stderr, 'data', check);
      check();
      void exited.then(({ code, signal }) => reject(new Error(`ended with ${code ?? signal}`)));
    });
    try {
      await waiting.wait(seen, timeoutMs, 'it');
    } catch (error) {
      const cause = (error as Error).message;
      const message = `${name} did not print ${String(pattern)}: ${cause}\n${output.lastLines()}`;
      throw new Error(message, { cause: error });
    }
  };

  return {
    child,
    pid: child.pid ?? NaN,
    get running() {
      return running;
    },
    exited,
    stdout: () => stdout.text(),
    stderr: () => stderr.text(),
    output: () => output.text(),
    waitForOutput,
    stop,
    kill: () => stop('SIGKILL'),
  };
}

/** Has a scope of its own, because it must also work while the process's owner is closing. */
async function waitAtMost(timeoutMs: number, promise: Promise<unknown>): Promise<void> {
  await using scope = Scope.root('deadline');
  await scope.wait(promise, timeoutMs).catch(() => undefined);
}

/** Runs a program to its end. A failing exit code is a result; running out of time is an error. */
export async function run(
  parent: Scope,
  command: string,
  args: readonly string[] = [],
  { input, timeoutMs = DEFAULT_TIMEOUT_MS, ...options }: RunOptions = {},
): Promise<RunResult> {
  await using scope = parent.child('run', basename(command));
  const started = spawnOwned(scope, command, args, options);
  started.child.stdin.end(input);
  const exit = await scope.wait(started.exited, timeoutMs, [basename(command), ...args].join(' '));
  return { ...exit, stdout: started.stdout(), stderr: started.stderr() };
}

/** Like `run`, but resolves to the standard output, and rejects unless the exit code is 0. */
export async function runOk(...call: Parameters<typeof run>): Promise<string> {
  const { code, signal, stdout, stderr } = await run(...call);
  if (code === 0) return stdout;
  const [, command, args = []] = call;
  throw new Error(`${[command, ...args].join(' ')} ended with ${code ?? signal}\n${stderr}`);
}
