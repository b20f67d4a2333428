import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { ownSocket, type Scope } from '@caulk/scope';
import { hasCode } from '../errors.js';

const MAX_TEXT_LENGTH = 1000;
const TIMEOUT_MS = 30_000;

interface Started {
  child: ChildProcess;
  /** The start of what it has printed. */
  output: () => string;
  /** Rejects, with the program's own words, unless it exits with 0. */
  ended: Promise<void>;
}

export function startProgram(
  scope: Scope,
  program: string,
  args: string[],
  {
    stdin = 'ignore',
    maxOutput = MAX_TEXT_LENGTH,
  }: { stdin?: 'ignore' | 'pipe'; maxOutput?: number } = {},
): Started {
  scope.throwIfAborted();
  const child = spawn(program, args, { stdio: [stdin, 'pipe', 'pipe'] });
  const output = startOf(scope, child.stdout, maxOutput);
  const complaint = startOf(scope, child.stderr, MAX_TEXT_LENGTH);
  const ended = once(child, 'close').then(
    ([code]) => {
      if (code === 0) return;
      const message = complaint().trim().replace(/\s+/g, ' ') || `${program} failed`;
      throw Object.assign(new Error(message), { code: String(code) });
    },
    (error: unknown) => {
      if (!hasCode(error, 'ENOENT')) throw error;
      throw new Error(`the ${program} program is not on the PATH: install it`, { cause: error });
    },
  );
  const settled = ended.catch(() => undefined);
  // Waited for, so that a cancelled mount cannot land after the clean-up that follows it.
  scope.defer(() => {
    child.kill('SIGKILL');
    child.stdin?.destroy();
    return settled;
  }, 'process');
  return { child, output, ended };
}

export async function runProgram(
  parent: Scope,
  program: string,
  args: string[],
  timeoutMs = TIMEOUT_MS,
): Promise<string> {
  await using scope = parent.child('process', program);
  const { output, ended } = startProgram(scope, program, args);
  await scope.wait(ended, timeoutMs, program);
  return output();
}

/** `cat` ends with its input, and so with this process. Its echo shows that it runs. */
export async function holdProgram(scope: Scope, program: string, args: string[]): Promise<void> {
  const { child, ended } = startProgram(scope, program, [...args, 'cat'], { stdin: 'pipe' });
  if (child.stdin instanceof Socket) ownSocket(scope, child.stdin).write('\n');
  const echoed = new Promise((resolve) => child.stdout?.once('data', resolve));
  await scope.wait(Promise.race([echoed, ended]), TIMEOUT_MS, program);
  const end = (): void => scope.end();
  ended.then(end, end);
}

export function startOf(scope: Scope, stream: Readable | null, maxLength: number): () => string {
  let text = '';
  if (stream instanceof Socket) {
    ownSocket(scope, stream)
      .setEncoding('utf8')
      .on('data', (chunk: string) => {
        text = (text + chunk).slice(0, maxLength);
      });
  }
  return () => text;
}
