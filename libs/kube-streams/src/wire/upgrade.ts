import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Scope } from '@caulk/scope';
import type { ServerOptions, WebSocket, WebSocketServer } from 'ws';
import { CLIENT_GONE, StreamEndedError } from '../ending.js';
import type { Limits } from '../limits.js';
import { SocketWire } from './socket-wire.js';
import { WebSocketWire } from './websocket-wire.js';
import type { Wire } from './wire.js';

/** The wire has its own deadline for a close, which a slow reader's progress extends. */
const NEVER_MS = 2 ** 31 - 1;

/** Loaded for the first WebSocket. Each `import` would go through the module loader again. */
let Server: typeof WebSocketServer | undefined;

/** The three arguments of an HTTP server's `upgrade` event. */
export interface Upgrade {
  request: IncomingMessage;
  socket: Duplex;
  head: Buffer;
}

/** The upgrade cannot be accepted. Nothing has been sent: answer with this status. */
export class UpgradeError extends Error {
  override readonly name = 'UpgradeError';
  readonly status: number;
  readonly headers: Record<string, string>;

  constructor(status: number, message: string, headers: Record<string, string> = {}) {
    super(message);
    this.status = status;
    this.headers = headers;
  }
}

export interface Agreement {
  transport: 'spdy' | 'websocket';
  /** Empty for a WebSocket client that named none. */
  protocol: string;
}

/** Picks the first of the client's offers that is supported. */
export function negotiate(
  { headers, method }: IncomingMessage,
  supported: Record<Agreement['transport'], readonly string[]>,
): Agreement {
  const wanted = headers.upgrade?.toLowerCase();
  if (wanted !== 'websocket' && wanted !== 'spdy/3.1') {
    throw new UpgradeError(400, 'this route needs an upgrade to WebSocket or SPDY/3.1');
  }
  const transport = wanted === 'websocket' ? wanted : 'spdy';
  const header = transport === 'spdy' ? 'x-stream-protocol-version' : 'sec-websocket-protocol';
  const offers = String(headers[header] ?? '')
    .split(',')
    .map((offer) => offer.trim())
    .filter(Boolean);
  if (transport === 'websocket') {
    const keyed = /^[+/0-9A-Za-z]{22}==$/.test(headers['sec-websocket-key'] ?? '');
    if (method !== 'GET' || !keyed || headers['sec-websocket-version'] !== '13') {
      throw new UpgradeError(400, 'a WebSocket upgrade needs GET, a key and version 13');
    }
    if (offers.length === 0) return { transport, protocol: '' };
  } else if (offers.length === 0) {
    throw new UpgradeError(400, 'unable to upgrade: X-Stream-Protocol-Version is required');
  }
  const protocol = offers.find((offer) => supported[transport].includes(offer));
  if (protocol !== undefined) return { transport, protocol };
  const accepted = supported[transport].join(', ');
  throw new UpgradeError(403, `unable to upgrade: offer one of these protocols: ${accepted}`, {
    'X-Accepted-Stream-Protocol-Versions': accepted,
  });
}

/** Answers 101. `attach` gets the wire before any of the client's bytes do. */
export async function acceptUpgrade<Session>(
  scope: Scope,
  { request, socket, head }: Upgrade,
  { transport, protocol }: Agreement,
  limits: Limits,
  attach: (wire: Wire) => Session,
): Promise<Session> {
  const options = { ...limits, peer: 'client' } as const;
  if (transport === 'websocket') Server ??= (await import('ws')).WebSocketServer;
  scope.throwIfAborted();
  if (!socket.readable || !socket.writable) throw new StreamEndedError(CLIENT_GONE);
  if (transport === 'spdy' || !Server) {
    socket.write(
      'HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n' +
        `X-Stream-Protocol-Version: ${protocol}\r\n\r\n`,
    );
    const wire = new SocketWire(scope, socket, options);
    if (head.length > 0) socket.unshift(head);
    socket.on('data', (bytes: Buffer) => wire.receive(bytes));
    return attach(wire);
  }
  const serverOptions: ServerOptions & { closeTimeout: number } = {
    noServer: true,
    clientTracking: false,
    autoPong: false,
    maxPayload: limits.maxMessageBytes,
    closeTimeout: NEVER_MS,
  };
  const server = new Server(serverOptions);
  // `ws` refuses the tunnel's name for its slash, so it is kept out of the negotiation.
  delete request.headers['sec-websocket-protocol'];
  server.on('headers', (lines) => protocol && lines.push(`Sec-WebSocket-Protocol: ${protocol}`));
  let webSocket: WebSocket | undefined;
  // The answer and the first message leave in one write.
  socket.cork();
  try {
    server.handleUpgrade(request, socket, head, (accepted) => (webSocket = accepted));
    if (!webSocket) throw new StreamEndedError(CLIENT_GONE);
    const binary = !protocol.includes('base64');
    const wire = new WebSocketWire(scope, socket, webSocket, { ...options, binary });
    const session = attach(wire);
    wire.flush();
    return session;
  } finally {
    socket.uncork();
  }
}
