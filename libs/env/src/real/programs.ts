import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Socket } from 'node:net';
import { ownSocket, type Scope } from '@caulk/scope';
import { hasCode } from '../errors.js';

const MAX_ERROR_LENGTH = 1000;

export async function runProgram(
  parent: Scope,
  program: string,
  args: string[],
  timeoutMs = 30_000,
): Promise<void> {
  await using scope = parent.child('process', program);
  scope.throwIfAborted();
  const child = spawn(program, args, {
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  let complaint = '';
  if (child.stderr instanceof Socket) {
    ownSocket(scope, child.stderr).on('data', (chunk: Buffer) => {
      complaint = (complaint + chunk.toString()).slice(0, MAX_ERROR_LENGTH);
    });
  }
  const closed = once(child, 'close') as Promise<[number | null]>;
  // Waited for, so that a cancelled mount cannot land after the clean-up that follows it.
  scope.defer(() => {
    child.kill('SIGKILL');
    return closed.catch(() => undefined);
  }, 'process');
  try {
    const [code] = await scope.wait(closed, timeoutMs, program);
    if (code !== 0) throw new Error(complaint.trim().replace(/\s+/g, ' ') || `${program} failed`);
  } catch (error) {
    if (!hasCode(error, 'ENOENT')) throw error;
    throw new Error(`the ${program} program is not on the PATH: install it`, { cause: error });
  }
}
