import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { ownSocket, type Scope } from '@caulk/scope';
import { hasCode } from '../errors.js';

const MAX_TEXT_LENGTH = 1000;

export async function runProgram(
  parent: Scope,
  program: string,
  args: string[],
  timeoutMs = 30_000,
): Promise<string> {
  await using scope = parent.child('process', program);
  scope.throwIfAborted();
  const child = spawn(program, args, {
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  const [output, complaint] = [startOf(scope, child.stdout), startOf(scope, child.stderr)];
  const closed = once(child, 'close') as Promise<[number | null]>;
  // Waited for, so that a cancelled mount cannot land after the clean-up that follows it.
  scope.defer(() => {
    child.kill('SIGKILL');
    return closed.catch(() => undefined);
  }, 'process');
  try {
    const [code] = await scope.wait(closed, timeoutMs, program);
    if (code === 0) return output();
    const message = complaint().trim().replace(/\s+/g, ' ') || `${program} failed`;
    throw Object.assign(new Error(message), { code: String(code) });
  } catch (error) {
    if (!hasCode(error, 'ENOENT')) throw error;
    throw new Error(`the ${program} program is not on the PATH: install it`, { cause: error });
  }
}

function startOf(scope: Scope, stream: Readable): () => string {
  let text = '';
  if (stream instanceof Socket) {
    ownSocket(scope, stream).on('data', (chunk: Buffer) => {
      text = (text + chunk.toString()).slice(0, MAX_TEXT_LENGTH);
    });
  }
  return () => text;
}
