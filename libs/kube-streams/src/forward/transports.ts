import type { Scope } from '@caulk/scope';
import { EarlyInput } from '../early-input.js';
import type { Limits } from '../limits.js';
import { SpdySession, type SpdyStream } from '../spdy/session.js';
import { Channels } from '../wire/channels.js';
import type { Wire } from '../wire/wire.js';

export const FORWARD_PROTOCOL = 'portforward.k8s.io';
export const TUNNEL_PROTOCOL = `SPDY/3.1+${FORWARD_PROTOCOL}`;
export const FORWARD_PROTOCOLS = {
  spdy: [FORWARD_PROTOCOL],
  websocket: [TUNNEL_PROTOCOL, 'v4.channel.k8s.io', 'v4.base64.channel.k8s.io'],
};

/** The client's end of one forwarded TCP connection. */
export interface Forwarded {
  port: number;
  write(bytes: Uint8Array): void;
  /** Ends it for the client, and forgets it. */
  close(failure?: string): void;
}

export interface ForwardedInput {
  data(bytes: Buffer): void;
  end(): void;
  reset(): void;
}

export type Forwarder = (forwarded: Forwarded) => ForwardedInput;

export function isPort(port: number): boolean {
  return Number.isInteger(port) && port >= 1 && port <= 0xffff;
}

interface Pair {
  port: number;
  error?: SpdyStream;
  data?: SpdyStream;
  input: EarlyInput<ForwardedInput>;
  stopTimer: () => void;
}

/** Pairs up the error and data streams that a client opens for each connection. */
export function forwardOverSpdy(
  scope: Scope,
  wire: Wire,
  limits: Limits,
  forward: Forwarder,
): void {
  const pairs = new Map<string, Pair>();
  const close = (id: string, pair: Pair, failed: boolean): void => {
    if (pairs.get(id) === pair) pairs.delete(id);
    pair.stopTimer();
    // No text: any on an error stream would end kubectl's whole port-forward.
    for (const stream of [pair.data, pair.error]) stream?.[failed ? 'reset' : 'release']();
  };
  const begin = (id: string, port: number): Pair | undefined => {
    if (pairs.size >= limits.maxForwardedConnections) return undefined;
    const stopTimer = scope.after(limits.openTimeoutMs, () => close(id, pair, true));
    const pair: Pair = { port, input: new EarlyInput(), stopTimer };
    pairs.set(id, pair);
    return pair;
  };
  new SpdySession(wire, (headers, accept) => {
    const type = headers.get('streamtype');
    const id = headers.get('requestid');
    const port = /^\d+$/.test(headers.get('port') ?? '') ? Number(headers.get('port')) : 0;
    if ((type !== 'error' && type !== 'data') || !id || !isPort(port) || wire.closing) return;
    const pair = pairs.get(id) ?? begin(id, port);
    if (pair?.port !== port || pair[type]) return;
    const stream = (pair[type] = accept());
    stream.onReset = () => {
      close(id, pair, true);
      pair.input.pass((input) => input.reset());
    };
    if (type === 'data') {
      stream.onEnd = () => pair.input.pass((input) => input.end());
      stream.onData = (lent) => {
        pair.input.pass((input, bytes) => input.data(bytes), lent);
        // To pause for half a pair would keep its other half from ever arriving.
        if (pair.input.full) close(id, pair, true);
      };
    }
    const { data, error } = pair;
    if (!data || !error) return;
    pair.stopTimer();
    pair.input.listen(
      forward({
        port,
        write: (bytes) => data.write(bytes),
        close: (failure) => close(id, pair, failure !== undefined),
      }),
    );
  });
}

/** One connection for each port, on two channels. The wire ends when all of them have. */
export function forwardOverChannels(
  wire: Wire,
  protocol: string,
  ports: readonly number[],
  forward: Forwarder,
): void {
  const inputs = new Map<number, ForwardedInput>();
  const channels = new Channels(wire, protocol, ({ channel, payload }) => {
    inputs.get(channel)?.data(payload);
  });
  ports.forEach((port, index) => {
    const channel = 2 * index;
    const prefix = Uint8Array.of(port & 0xff, port >> 8);
    channels.send(channel, prefix);
    channels.send(channel + 1, prefix);
    const input = forward({
      port,
      write(bytes) {
        if (inputs.has(channel)) channels.write(channel, bytes);
      },
      close(failure) {
        if (!inputs.delete(channel)) return;
        if (failure) channels.send(channel + 1, Buffer.from(failure));
        if (inputs.size === 0) wire.end({ reason: 'completed', message: '' });
      },
    });
    inputs.set(channel, input);
  });
}
