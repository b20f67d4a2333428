import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import { claimStateDir, type Config, type Logger } from '@caulk/service';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { type Child, spawnChild } from './child-process.js';
import { supervise } from './supervise.js';

const START_TIMEOUT_MS = 30_000;
const USER = 'caulk';
const ANY_PORT = -1;
const KEPT_OUTPUT_CHARACTERS = 2_000;
const COMMAND_NOT_FOUND = ['code 126', 'code 127'];

const brokerState = z.object({ password: z.string().regex(/^[0-9a-f]+$/), port: z.int() });
type BrokerState = z.infer<typeof brokerState>;

class PortTakenError extends Error {}

/** The port is kept, so that services which outlive the broker find it again. */
export function brokerStateFile(stateDir: string): StateFile<BrokerState> {
  return new StateFile(realEnv, join(stateDir, 'broker.json'), {
    version: 1,
    parse: (data) => brokerState.parse(data),
  });
}

/** Runs a private nats-server on loopback until `scope` closes. Returns its URL, with credentials. */
export async function startBroker(scope: Scope, config: Config, log: Logger): Promise<string> {
  const stateDir = await claimStateDir(scope, realEnv, config.rootDir, 'broker');
  const file = brokerStateFile(stateDir);
  const stored = await file.readUnlessDamaged((error) => log.warn(error.message));
  const state = stored ?? { password: randomBytes(32).toString('hex'), port: ANY_PORT };
  // In a file, since any user can read a command line.
  const configFile = join(stateDir, 'nats.conf');
  await realEnv.disk.replace(
    configFile,
    `authorization { user: "${USER}", password: "${state.password}", timeout: 10 }\n`,
  );

  const launch = async (life: Scope): Promise<Child> => {
    const command = [config.natsServer, '-c', configFile, '-js', '-sd', stateDir];
    const child = spawnChild(life, [...command, '-a', '127.0.0.1', '-p', String(state.port)], {
      stdout: 'ignore',
    });
    state.port = await life.wait(portOf(life, child, config), START_TIMEOUT_MS, 'nats-server');
    return child;
  };
  try {
    await supervise(scope, 'broker', log, launch);
  } catch (error) {
    if (!(error instanceof PortTakenError)) throw error;
    state.port = ANY_PORT;
    await supervise(scope, 'broker', log, launch);
  }
  await file.write(state);
  return `nats://${USER}:${state.password}@127.0.0.1:${state.port}`;
}

/** Reads the broker's log until it listens, and drains it from then on. */
function portOf(scope: Scope, child: Child, { natsServer }: Config): Promise<number> {
  return new Promise((resolve, reject) => {
    const { stderr } = child.process;
    if (!stderr) throw new Error("the broker's log is not piped");
    let output = '';
    scope.on(stderr, 'data', (chunk: Buffer) => {
      output += chunk.toString();
      const port = /client connections on [\d.]+:(\d+)\s/.exec(output)?.[1];
      if (port) resolve(Number(port));
      output = output.slice(-KEPT_OUTPUT_CHARACTERS);
    });
    scope.on(stderr, 'end', () => {
      void child.exited.then((how) => reject(startFailure(natsServer, how, output)));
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
  const Failure = lastLine.includes('address already in use') ? PortTakenError : Error;
  return new Failure(`${program} ended (${how}) as it started: ${lastLine}`);
}
