import type { Server, Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import type { Scope } from './scope.js';

/** Node has no public way to ask a socket or a server for its descriptor. */
export function descriptorOf(holder: object | undefined): number | undefined {
  const descriptor = (holder as { _handle?: { fd?: number } | null } | undefined)?._handle?.fd;
  return descriptor !== undefined && descriptor >= 0 ? descriptor : undefined;
}

/** Has `scope` destroy the socket, and lists it in the census until it closes. */
export function ownSocket<S extends Readable | Writable>(scope: Scope, socket: S): S {
  // An error that comes after its listener was released must not end the process.
  socket.on('error', () => undefined);
  if (socket.destroyed) return socket;
  const forget = scope.defer(
    () => socket.destroy(),
    'socket',
    () => descriptorOf(socket),
  );
  socket.once('close', forget);
  return socket;
}

/** Has `scope` close a net, TLS or HTTP server, and every connection that it accepts. */
export function ownServer<S extends Server>(scope: Scope, server: S): S {
  server.on('connection', (socket: Socket) => ownSocket(scope, socket));
  // A listen that was under way when the scope closed.
  server.on('listening', () => {
    if (scope.aborted) server.close();
  });
  scope.defer(
    () => server.close(),
    'server',
    () => descriptorOf(server),
  );
  return server;
}
