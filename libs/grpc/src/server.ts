import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { Server, ServerCredentials, type ServerOptions } from '@grpc/grpc-js';
import { ownServer, Scope } from '@caulk/scope';
import { parseAddress, targetOf } from './address.js';
import type { Implementation } from './handlers.js';
import { listenAtPath } from './socket-file.js';

const DEFAULT_GRACE_MS = 1_000;
const DEFAULT_MAX_CONNECTIONS = 4_096;

export interface ServeOptions {
  /** Plain text if absent. */
  credentials?: ServerCredentials;
  serverOptions?: ServerOptions;
  /** How long clients get to read their last answers when the server closes: 1 s. */
  graceMs?: number;
  /** More connections than this are dropped at once: 4,096. */
  maxConnections?: number;
  /** The permissions of a Unix socket. */
  mode?: number;
  /** Sees each accepted socket first, and may put a stream between it and gRPC. */
  wrapConnection?: (socket: Socket) => Duplex;
}

export interface GrpcServer extends AsyncDisposable {
  readonly scope: Scope;
  /** Where it listens, with the port that was chosen for port 0. */
  readonly address: string;
  /** How many connections it has ever accepted, and how many of them are open. */
  readonly connections: { readonly accepted: number; readonly open: number };
  close(): Promise<void>;
}

/**
 * Serves until `owner` closes. A Unix socket replaces what is at its path, and on close is
 * removed only if it is still this server's.
 */
export async function serve(
  owner: Scope,
  address: string,
  implementations: Implementation[],
  options: ServeOptions = {},
): Promise<GrpcServer> {
  const scope = owner.child('grpc-server', address);
  try {
    return await listen(scope, address, implementations, options);
  } catch (error) {
    await scope.close();
    throw error;
  }
}

async function listen(
  scope: Scope,
  address: string,
  implementations: Implementation[],
  options: ServeOptions,
): Promise<GrpcServer> {
  scope.throwIfAborted();
  const parsed = parseAddress(address);
  const { wrapConnection = (socket: Socket): Duplex => socket, graceMs = DEFAULT_GRACE_MS } =
    options;
  // Without channelz, forceShutdown leaves connections open.
  const grpc = new Server({ ...options.serverOptions, 'grpc.enable_channelz': 1 });
  scope.defer(() => grpc.forceShutdown(), 'grpc-server-state');
  const injector = grpc.createConnectionInjector(
    options.credentials ?? ServerCredentials.createInsecure(),
  );

  // Accepted here, not by grpc-js, so that the scope holds every socket.
  const listener = ownServer(scope.child('listener'), createServer({ noDelay: true }));
  listener.maxConnections = options.maxConnections ?? DEFAULT_MAX_CONNECTIONS;
  const connections = { accepted: 0, open: 0 };
  listener.on('connection', (socket) => {
    if (scope.aborted) return;
    connections.accepted++;
    connections.open++;
    socket.once('close', () => connections.open--);
    injector.injectConnection(wrapConnection(socket));
  });

  scope.defer(() => drain(grpc, graceMs), 'grpc-server-drain');
  for (const { definition, bind } of implementations) grpc.addService(definition, bind(scope));

  let bound = address;
  if ('path' in parsed) {
    await listenAtPath(scope, listener, parsed.path, options.mode);
  } else {
    await once(listener.listen(parsed), 'listening', { signal: scope.signal });
    bound = targetOf({ ...parsed, port: (listener.address() as AddressInfo).port });
  }
  listener.on('error', (error) => scope.report(error));
  const close = (): Promise<void> => scope.close();
  return { scope, address: bound, connections, close, [Symbol.asyncDispose]: close };
}

/** `tryShutdown` alone would wait for a stalled client for good. */
async function drain(grpc: Server, graceMs: number): Promise<void> {
  // The server's own scope has aborted by now, and would refuse a timer.
  await using scope = Scope.root('grpc-server-drain');
  await new Promise<unknown>((resolve) => {
    scope.after(graceMs, () => resolve(undefined));
    grpc.tryShutdown(resolve);
  });
}
