// eslint-disable-next-line @typescript-eslint/triple-slash-reference -- for the projects that import this one
/// <reference path="./dbus-native.d.ts" />
import type { Socket } from 'node:net';
import { marshall, unmarshalMessages } from '@homebridge/dbus-native/lib/message.js';

const MAX_MESSAGE_BYTES = 1024 * 1024;
const KINDS = new Map<number | undefined, Message['kind']>([
  [2, 'reply'],
  [3, 'error'],
  [4, 'signal'],
]);

export interface Call {
  destination: string;
  path: string;
  interface: string;
  member: string;
  signature?: string;
  body?: unknown[];
}

export interface Message {
  kind: 'reply' | 'error' | 'signal' | 'other';
  /** The signal's or the error's name. */
  name: string;
  /** Set for one that was sent to this connection alone. */
  isAddressed: boolean;
  /** A variant is its signature and a list of one value. */
  values: unknown[];
}

export function encodeCall(serial: number, call: Call): Buffer {
  return marshall({ ...call, serial });
}

export function errorOf({ name, values: [text] }: Message): Error {
  return new Error(typeof text === 'string' ? text : name);
}

/** Takes bytes as they come, and gives the messages that they complete. */
export function messageDecoder(): (chunk: Buffer) => Message[] {
  const messages: Message[] = [];
  let buffer = Buffer.alloc(0);
  let parse = (): void => undefined;
  const read = (size: number): Buffer | null => {
    if (buffer.length < size) return null;
    const start = buffer.subarray(0, size);
    buffer = buffer.subarray(size);
    return start;
  };
  unmarshalMessages({ on: (_, listener) => (parse = listener), read }, (message) => {
    messages.push({
      kind: KINDS.get(message.type) ?? 'other',
      name: message.errorName ?? message.member ?? '',
      isAddressed: message.destination !== undefined,
      values: message.body ?? [],
    });
  });
  return (chunk) => {
    buffer = Buffer.concat([buffer, chunk]);
    for (let left = Infinity; buffer.length < left;) {
      left = buffer.length;
      try {
        parse();
      } catch {
        // Any user may send a signal with a type that the library lacks. It is passed over.
      }
    }
    if (buffer.length > MAX_MESSAGE_BYTES) throw new Error('a D-Bus message is larger than 1 MiB');
    return messages.splice(0);
  };
}

/** Authenticates, sends the first call, and yields all that comes. */
export async function* messagesAfterSending(socket: Socket, call: Buffer): AsyncGenerator<Message> {
  const uid = Buffer.from(String(process.geteuid?.() ?? 0)).toString('hex');
  // systemd overlooks a call that it reads together with BEGIN, which is how the library's own
  // client sends them. So BEGIN goes first, and the call waits for OK.
  socket.write(`\0AUTH EXTERNAL ${uid}\r\nBEGIN\r\n`);
  const decode = messageDecoder();
  let greeting: Buffer | undefined = Buffer.alloc(0);
  for await (let chunk of socket as AsyncIterable<Buffer>) {
    if (greeting) {
      greeting = Buffer.concat([greeting, chunk]);
      const end = greeting.indexOf('\r\n');
      if (end < 0) continue;
      if (greeting.toString('latin1', 0, 2) !== 'OK') throw new Error('access is denied');
      chunk = greeting.subarray(end + 2);
      greeting = undefined;
      socket.write(call);
    }
    yield* decode(chunk);
  }
}
