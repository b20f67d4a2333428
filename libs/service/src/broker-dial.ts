import { connect, type Socket } from 'node:net';
import type { Env } from '@caulk/env';
import { descriptorOf, type Scope } from '@caulk/scope';
import { type BusAddress, busAddressFile } from './bus-address.js';

/** Just within the bus's own deadline for a connection. */
const GREETING_TIMEOUT_MS = 4_500;
const MAX_GREETING_BYTES = 16 * 1024;
/** How often a dial that has no greeting yet looks whether the broker has moved. */
const MOVE_CHECK_MS = 250;

/**
 * How to dial the private broker at `first`, wherever it has moved since. The socket is handed on,
 * and so gets the credentials, only if the broker is at its other end. Undefined for other brokers.
 */
export function privateBrokerDial(
  env: Env,
  rootDir: string,
  first: BusAddress,
): ((scope: Scope) => Promise<Socket>) | undefined {
  const { serverName } = first;
  if (serverName === undefined) return undefined;
  const file = busAddressFile(env, rootDir);
  let { url } = first;
  let owner: number | undefined;
  let looking: Promise<void> | undefined;
  const read = async (): Promise<void> => {
    const [address, status] = await Promise.all([file.read(), env.disk.stat(file.path)]);
    if (address?.serverName === serverName) url = address.url;
    owner = status?.uid ?? owner;
  };
  // In the background, and one at a time, so that a disk that hangs does not cut the bus as well.
  const look = (): void => {
    looking ??= read()
      .catch(() => undefined)
      .finally(() => (looking = undefined));
  };

  return async (parent) => {
    await using scope = parent.child('broker-dial');
    const dialled = url;
    look();
    scope.every(MOVE_CHECK_MS, () => {
      if (url === dialled) look();
      else scope.end(new Error('it has moved'));
    });
    const { hostname: host, port } = new URL(dialled);
    const socket = connect({ host, port: Number(port), noDelay: true });
    socket.on('error', () => undefined);
    const handOn = scope.defer(
      () => socket.destroy(),
      'socket',
      () => descriptorOf(socket),
    );
    const greeting = await scope.wait(greetingOf(scope, socket), GREETING_TIMEOUT_MS, 'a greeting');
    if (owner === undefined && looking) await scope.wait(looking, GREETING_TIMEOUT_MS, file.path);
    if (!greeting.includes(`"server_name":"${serverName}"`) || !isPeerOf(env, socket, owner)) {
      throw new Error('another program has its port');
    }
    handOn();
    return socket;
  };
}

/** The first line, which stays in the socket for the bus to read. */
function greetingOf(scope: Scope, socket: Socket): Promise<string> {
  return new Promise((resolve, reject) => {
    let bytes = Buffer.alloc(0);
    const stop = scope.on(socket, 'readable', () => {
      const chunk = socket.read() as Buffer | null;
      if (!chunk) return;
      bytes = Buffer.concat([bytes, chunk]);
      if (!bytes.includes('\r\n') && bytes.length < MAX_GREETING_BYTES) return;
      stop();
      socket.unshift(bytes);
      resolve(bytes.toString());
    });
    scope.on(socket, 'error', reject);
    scope.on(socket, 'close', () => reject(new Error('it hung up')));
  });
}

/** Anyone can copy a greeting, but only the kernel says whose the other end of a connection is. */
function isPeerOf({ disk }: Env, socket: Socket, uid: number | undefined): boolean {
  const table = disk.now.read('/proc/self/net/tcp');
  if (table === undefined) return true;
  const end = (port = 0): string =>
    `(?:0100007F|7F000001):${port.toString(16).toUpperCase().padStart(4, '0')}`;
  const row = `${end(socket.remotePort)} ${end(socket.localPort)} 01(?: +\\S+){3} +(\\d+) `;
  return Number(new RegExp(row).exec(table)?.[1]) === uid;
}
