import { ProtocolError } from '../ending.js';
import { SpdySession, type SpdyStream } from '../spdy/session.js';
import { Channels } from '../wire/channels.js';
import type { Agreement } from '../wire/upgrade.js';
import type { Wire } from '../wire/wire.js';
import { type CommandResult, type CommandStreams, encodeResult, type Output } from './messages.js';

const CHANNEL = { stdin: 0, stdout: 1, stderr: 2, error: 3, resize: 4, close: 255 } as const;

export const COMMAND_PROTOCOLS = {
  spdy: ['v4.channel.k8s.io', 'v3.channel.k8s.io', 'v2.channel.k8s.io', 'channel.k8s.io'],
  websocket: [
    'v5.channel.k8s.io',
    'v4.channel.k8s.io',
    'v4.base64.channel.k8s.io',
    'channel.k8s.io',
    'base64.channel.k8s.io',
    // Over WebSocket these two add nothing to the first version.
    'v3.channel.k8s.io',
    'v2.channel.k8s.io',
  ],
};

export interface TransportListener {
  /** Every stream exists. */
  open(): void;
  stdin(bytes: Buffer): void;
  stdinEnd(): void;
  resize(bytes: Buffer): void;
}

/** How a command's streams travel on a client's wire. */
export interface Transport {
  write(output: Output, bytes: Uint8Array): void;
  finish(result: CommandResult): void;
}

export function versionOf(protocol: string): number {
  return Number(/^v(\d)/.exec(protocol)?.[1] ?? 1);
}

/** Before v5 a WebSocket client can end its input only by closing, and that input must arrive. */
export function closeIsEndOfInput(
  { transport, protocol }: Agreement,
  streams: CommandStreams,
): boolean {
  return transport === 'websocket' && versionOf(protocol) < 5 && streams.stdin && !streams.tty;
}

export function streamTypes(streams: CommandStreams, version: number): string[] {
  const { stdin, stdout, stderr, tty } = streams;
  const types = ['error'];
  if (stdin) types.push('stdin');
  if (stdout) types.push('stdout');
  if (stderr && !tty) types.push('stderr');
  if (tty && version > 2) types.push('resize');
  return types;
}

export function overSpdy(
  wire: Wire,
  version: number,
  streams: CommandStreams,
  listener: TransportListener,
): Transport {
  const expected = streamTypes(streams, version);
  const opened = new Map<string, SpdyStream>();
  new SpdySession(wire, (headers, accept) => {
    const type = headers.get('streamtype') ?? '';
    if (!expected.includes(type) || opened.has(type)) {
      throw new ProtocolError(`the request is for one stream each of ${expected.join(', ')}`);
    }
    const stream = accept();
    opened.set(type, stream);
    if (type === 'stdin') {
      stream.onData = (bytes) => listener.stdin(bytes);
      stream.onEnd = () => listener.stdinEnd();
    } else if (type === 'resize') {
      stream.onData = (bytes) => listener.resize(bytes);
    } else {
      stream.onReset = () => {
        wire.end({ reason: 'client-closed', message: `the client reset its ${type} stream` });
      };
    }
    if (opened.size < expected.length) return;
    // Go clients take an empty error stream for success, even after a lost connection. A space is
    // harmless ahead of a Status and an error alone, so not even our own death reads as exit 0.
    if (version >= 4) opened.get('error')?.write(Buffer.from(' '));
    listener.open();
  });
  return {
    write: (output, bytes) => opened.get(output)?.write(bytes),
    finish(result) {
      opened.get('error')?.write(encodeResult(result, version >= 4));
      for (const stream of opened.values()) stream.end();
    },
  };
}

export function overChannels(
  wire: Wire,
  protocol: string,
  streams: CommandStreams,
  listener: TransportListener,
): Transport {
  const version = versionOf(protocol);
  const writable = { stdout: streams.stdout, stderr: streams.stderr && !streams.tty };
  let stdinOpen = streams.stdin;
  const channels = new Channels(wire, protocol, ({ channel, payload }) => {
    if (channel === CHANNEL.stdin && stdinOpen) listener.stdin(payload);
    else if (channel === CHANNEL.resize && streams.tty) listener.resize(payload);
    else if (channel === CHANNEL.close && version >= 5) {
      if (payload.length !== 1) throw new ProtocolError('a close signal must name one channel');
      if (payload[0] !== CHANNEL.stdin || !stdinOpen) return;
      stdinOpen = false;
      listener.stdinEnd();
    }
  });
  channels.send(CHANNEL[writable.stdout ? 'stdout' : writable.stderr ? 'stderr' : 'error']);
  listener.open();
  return {
    write(output, bytes) {
      if (writable[output]) channels.write(CHANNEL[output], bytes);
    },
    finish(result) {
      const bytes = encodeResult(result, version >= 4);
      if (bytes.length > 0) channels.send(CHANNEL.error, bytes);
    },
  };
}
