import type { Socket } from 'node:net';
import { decodeMessage, type Message } from './dbus.js';

/** Authenticates, sends the first call, and yields all that comes. */
export async function* messagesAfterSending(socket: Socket, call: Buffer): AsyncGenerator<Message> {
  const uid = Buffer.from(String(process.geteuid?.() ?? 0)).toString('hex');
  // systemd can overlook a call that it reads together with BEGIN, so the call waits for OK.
  socket.write(`\0AUTH EXTERNAL ${uid}\r\nBEGIN\r\n`);
  let buffer = Buffer.alloc(0);
  let accepted = false;
  for await (const chunk of socket as AsyncIterable<Buffer>) {
    buffer = Buffer.concat([buffer, chunk]);
    if (!accepted) {
      const end = buffer.indexOf('\r\n');
      if (end < 0) continue;
      if (!buffer.toString('latin1', 0, end).startsWith('OK')) throw new Error('access is denied');
      accepted = true;
      buffer = buffer.subarray(end + 2);
      socket.write(call);
    }
    for (let next = decodeMessage(buffer); next; next = decodeMessage(buffer)) {
      buffer = buffer.subarray(next[1]);
      yield next[0];
    }
  }
}
