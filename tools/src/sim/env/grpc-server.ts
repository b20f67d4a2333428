import { dirname, join } from 'node:path';
import type { GrpcServer, Implementation } from '@caulk/grpc';
import type { Scope } from '@caulk/scope';
import type { MethodDefinition } from '@grpc/grpc-js';
import type { Process } from './process.js';

export type Method = MethodDefinition<unknown, unknown>;
type Handler = (call: unknown, respond?: unknown) => void;

/** A listening socket. Its connections outlive its file. */
export interface Listener {
  process: Process;
  /** By gRPC path. */
  methods: Map<string, { method: Method; handler: Handler }>;
  open: boolean;
  /** One for each connection, to tell its client that it is lost. */
  connections: Set<() => void>;
  accepted: number;
}

export function socketPathOf(address: string): string {
  return address.replace(/^unix:(\/\/)?/, '');
}

/** The real handlers of `@caulk/grpc`, behind a socket file of the simulated disk. */
export async function serve(
  process: Process,
  owner: Scope,
  address: string,
  implementations: Implementation[],
): Promise<GrpcServer> {
  const scope = owner.child('grpc-server', address);
  const listener: Listener = {
    process,
    methods: new Map(),
    open: true,
    connections: new Set(),
    accepted: 0,
  };
  try {
    await process.perform(
      () => process.kernel.random.latency(0.1),
      () => listen(scope, listener, socketPathOf(address), implementations),
    );
    scope.throwIfAborted();
  } catch (error) {
    await scope.close();
    throw error;
  }
  const close = (): Promise<void> => scope.close();
  return {
    scope,
    address,
    get connections() {
      return { accepted: listener.accepted, open: listener.connections.size };
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}

function listen(
  scope: Scope,
  listener: Listener,
  path: string,
  implementations: Implementation[],
): void {
  scope.throwIfAborted();
  const { process } = listener;
  const { files, listeners, random } = process.kernel;
  const hidden = join(dirname(path), `.${random.hex(12)}`);
  const inode = files.create(hidden, 'socket', 0o755);
  files.rename(hidden, path);
  listeners.set(inode.number, listener);
  process.hold(scope, 'listener', () => {
    listener.open = false;
    listeners.delete(inode.number);
    for (const drop of [...listener.connections]) drop();
  });
  // A process that is killed leaves its socket file behind.
  scope.defer(() => {
    if (process.alive && files.find(path) === inode) files.remove(path);
  }, 'socket-file');
  for (const { definition, bind } of implementations) {
    for (const [name, handler] of Object.entries(bind(scope))) {
      const method = definition[name] as Method;
      listener.methods.set(method.path, { method, handler: handler as Handler });
    }
  }
}
