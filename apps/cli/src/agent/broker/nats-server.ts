import { connect } from 'node:net';
import { ownSocket, type Scope } from '@caulk/scope';
import { type Child, spawnChild } from '../child-process.js';
import type { Supervised } from '../supervise.js';

export const HOST = '127.0.0.1';
export const USER = 'caulk';
export const ANY_PORT = -1;

const START_TIMEOUT_MS = 30_000;
const KEPT_OUTPUT_CHARACTERS = 2_000;
const COMMAND_NOT_FOUND = ['code 126', 'code 127'];
const STORE_FAILED = /no space left on device|disk quota exceeded|JetStream out of/i;

export class PortTakenError extends Error {}

export interface NatsOptions {
  program: string;
  /** Its configuration file, and its store if it has one. */
  args: string[];
  serverName: string;
  password: string;
  port: number;
}

export interface NatsServer extends Supervised {
  port: number;
  /** Resolves if it logs that it cannot write its store. */
  storeFailed: Promise<void>;
}

/** Runs one nats-server until `parent` closes. If it does not start, nothing is left. */
export async function startNatsServer(parent: Scope, options: NatsOptions): Promise<NatsServer> {
  const { program, args, serverName } = options;
  const scope = parent.child('nats-server');
  try {
    const command = [program, ...args, '-n', serverName, '-a', HOST, '-p', String(options.port)];
    // One node's messages need one thread, and more of them mostly wake each other.
    const env = { GOMAXPROCS: '1', ...process.env };
    const child = spawnChild(scope, command, { env, stdout: 'ignore' });
    let onStoreFailure = (): void => undefined;
    const storeFailed = new Promise<void>((resolve) => (onStoreFailure = resolve));
    const listening = portOf(scope, child, program, onStoreFailure);
    const port = await scope.wait(listening, START_TIMEOUT_MS, 'nats-server');
    return { ...child, port, storeFailed, ...pings(scope, port, options.password) };
  } catch (error) {
    await scope.close();
    throw error;
  }
}

/**
 * Over one connection, which is made while the port is known to be the broker's. Were it lost, the
 * broker would count as frozen.
 */
function pings(
  scope: Scope,
  port: number,
  pass: string,
): Pick<Supervised, 'onHeartbeat' | 'askForHeartbeat'> {
  const socket = ownSocket(scope, connect({ host: HOST, port }));
  socket.write(`CONNECT ${JSON.stringify({ name: 'watchdog', user: USER, pass })}\r\n`);
  scope.on(socket, 'data', (chunk: Buffer) => {
    if (chunk.includes('PING')) socket.write('PONG\r\n');
  });
  return {
    onHeartbeat: (listener) => void scope.on(socket, 'data', listener),
    askForHeartbeat: () => void socket.write('PING\r\n'),
  };
}

/** Reads the broker's log until it listens, and looks for trouble in it from then on. */
function portOf(
  scope: Scope,
  child: Child,
  program: string,
  onStoreFailure: () => void,
): Promise<number> {
  return new Promise((resolve, reject) => {
    const { stderr } = child.process;
    if (!stderr) throw new Error("the broker's log is not piped");
    let output = '';
    scope.on(stderr, 'data', (chunk: Buffer) => {
      output += chunk.toString();
      const port = /client connections on [\d.]+:(\d+)\s/.exec(output)?.[1];
      if (port) resolve(Number(port));
      if (STORE_FAILED.test(output)) onStoreFailure();
      output = output.slice(-KEPT_OUTPUT_CHARACTERS);
    });
    scope.on(stderr, 'end', () => {
      void child.exited.then((how) => reject(startFailure(program, how, output)));
    });
  });
}

function startFailure(program: string, how: string, output: string): Error {
  if (COMMAND_NOT_FOUND.includes(how)) {
    return new Error(
      `cannot run ${program}: install the nats-server package, give its path with --nats-server, or use a running broker with --nats URL`,
    );
  }
  const lastLine = output.trim().split('\n').at(-1) ?? '';
  const Failure = output.includes('address already in use') ? PortTakenError : Error;
  return new Failure(`${program} ended (${how}) as it started: ${lastLine}`);
}
