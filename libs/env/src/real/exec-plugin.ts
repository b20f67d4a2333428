import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Socket } from 'node:net';
import { ownSocket, type Scope } from '@caulk/scope';
import type { PluginCall } from '../env.js';
import { startOf } from './programs.js';

const MAX_OUTPUT_BYTES = 1024 * 1024;
const MAX_COMPLAINT_LENGTH = 500;

export async function execPlugin(parent: Scope, call: PluginCall): Promise<Buffer> {
  const { program, args, variables, input, timeoutMs } = call;
  await using scope = parent.child('process', program);
  scope.throwIfAborted();
  // One of them has the broker's password.
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('CAULK_'));
  const child = spawn(program, args, {
    env: { ...Object.fromEntries(inherited), ...variables },
    stdio: 'pipe',
    // A group of its own, so that a script's children end with it.
    detached: true,
  });
  let isOver = false;
  const closed = once(child, 'close').finally(() => (isOver = true));
  const settled = closed.catch(() => undefined);
  scope.defer(() => settled, 'process');
  scope.onAbort(() => {
    if (!isOver && child.pid !== undefined) killGroup(child.pid);
  });
  for (const pipe of [child.stdin, child.stdout])
    if (pipe instanceof Socket) ownSocket(scope, pipe);
  const complaint = startOf(scope, child.stderr, call.quotesComplaint ? MAX_COMPLAINT_LENGTH : 0);
  // It need not read its input.
  child.stdin.on('error', () => undefined).end(input);

  const finish = async (): Promise<Buffer> => {
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of child.stdout as AsyncIterable<Buffer>) {
      size += chunk.length;
      if (size > MAX_OUTPUT_BYTES) throw new Error('it printed more than 1 MiB');
      chunks.push(chunk);
    }
    const [code, signal] = (await closed) as [number | null, string | null];
    if (code === 0) return Buffer.concat(chunks);
    const end = signal ? `it was ended by ${signal}` : `it exited with ${String(code)}`;
    throw new Error(`${end} ${complaint()}`.trim());
  };
  return await scope.wait(finish(), timeoutMs, 'its answer');
}

function killGroup(leader: number): void {
  try {
    process.kill(-leader, 'SIGKILL');
  } catch {
    // All of it has ended.
  }
}
