import { Socket, type SocketConstructorOpts, type OnReadOpts } from 'node:net';
import type { Scope } from '@caulk/scope';
import { ProtocolError } from '../ending.js';
import type { Limits } from '../limits.js';
import { READ_BYTES } from '../wire/buffers.js';
import { SocketWire } from '../wire/socket-wire.js';
import type { Wire } from '../wire/wire.js';
import { SpdySession, type SpdyStream } from './session.js';

const MAX_ANSWER_BYTES = 16 * 1024;

/** Every read is used up before the next begins, so all connections can share one buffer. */
let readBuffer: Buffer | undefined;

type Done = (error?: Error | null) => void;

/**
 * A runtime closes outright after its Status, so a write of input may fail while output is still
 * unread. Node would destroy the socket then; this one reads on to the end.
 */
class RuntimeSocket extends Socket {
  override _write(chunk: unknown, encoding: BufferEncoding, done: Done): void {
    super._write(chunk, encoding, () => done());
  }

  override _writev(chunks: { chunk: unknown; encoding: BufferEncoding }[], done: Done): void {
    super._writev?.(chunks, () => done());
  }
}

export interface Dialled {
  wire: Wire;
  /** Opens a stream. Call it only in `attach`. */
  open: (headers: Record<string, string>) => SpdyStream;
}

/**
 * Upgrades a connection to `url`, and resolves when the server has accepted every stream that
 * `attach` opened. `attach` sets its listeners before any frame is read.
 */
export async function dialSpdy<Session>(
  scope: Scope,
  url: string,
  protocol: string,
  limits: Limits,
  attach: (dialled: Dialled) => Session,
): Promise<Session> {
  scope.throwIfAborted();
  const { protocol: scheme, hostname, host, port, pathname, search } = new URL(url);
  if (scheme !== 'http:') {
    throw new Error(`cannot stream from a ${scheme} URL: turn off the runtime's TLS streaming`);
  }
  const buffer = (readBuffer ??= Buffer.allocUnsafeSlow(READ_BYTES));
  const callback = (length: number): boolean => {
    wire.receive(buffer.subarray(0, length));
    return true;
  };
  const options: SocketConstructorOpts & { onread: OnReadOpts } = {
    allowHalfOpen: true,
    onread: { buffer, callback },
  };
  const socket = new RuntimeSocket(options);
  socket.connect({ host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || 80) });
  socket.setNoDelay();
  socket.write(
    `POST ${pathname}${search} HTTP/1.1\r\nHost: ${host}\r\nContent-Length: 0\r\n` +
      `Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: ${protocol}\r\n\r\n`,
  );
  const wire = new SocketWire(scope, socket, { ...limits, peer: 'runtime' });
  const ready = new Promise<Session>((resolve, reject) => {
    const fail = (cause: string): void => {
      reject(new Error(`the runtime's stream server at ${host} failed: ${cause}`));
    };
    socket.once('error', ({ message }) => fail(message));
    void wire.closed.then(() => fail('it closed the connection'));
    wire.onEnd = ({ message }) => fail(message);
    readAnswer(wire, protocol, () => {
      const spdy = new SpdySession(wire);
      const unanswered = new Set<SpdyStream>();
      const open = (headers: Record<string, string>): SpdyStream => {
        const stream = spdy.open(headers);
        unanswered.add(stream);
        stream.onReset = () => unanswered.has(stream) && fail('it refused a stream');
        stream.onReply = () => {
          if (unanswered.delete(stream) && unanswered.size === 0) resolve(session);
        };
        return stream;
      };
      const session = attach({ wire, open });
    });
  });
  try {
    return await scope.wait(ready, limits.openTimeoutMs, "the runtime's stream server");
  } catch (error) {
    wire.destroy();
    throw error;
  }
}

function readAnswer(wire: Wire, protocol: string, onUpgraded: () => void): void {
  let answer = '';
  wire.onData = (bytes) => {
    answer += bytes.toString('latin1');
    const end = answer.indexOf('\r\n\r\n');
    if (end < 0) {
      if (answer.length > MAX_ANSWER_BYTES) throw new ProtocolError('its answer is too long');
      return;
    }
    const [status = '', ...headers] = answer.slice(0, end).toLowerCase().split('\r\n');
    const rest = answer.slice(end + 4);
    if (!status.startsWith('http/1.1 101')) {
      throw new ProtocolError(`it answered ${status.slice(9)}: ${rest.slice(0, 200).trim()}`);
    }
    if (!headers.includes(`x-stream-protocol-version: ${protocol}`)) {
      throw new ProtocolError(`it does not speak ${protocol}`);
    }
    onUpgraded();
    wire.onData(Buffer.from(rest, 'latin1'));
  };
}
