import { createHash, randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { backoffMs, messageOf, type Scope } from '@caulk/scope';
import { busAddressFile, claimStateDir, type Config, type Logger } from '@caulk/service';
import { replaceIfChanged, StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { shortageOf } from '../../disk-room.js';
import { publisherOf } from '../publish.js';
import { supervise } from '../supervise.js';
import {
  ANY_PORT,
  HOST,
  type NatsServer,
  PortTakenError,
  startNatsServer,
  USER,
} from './nats-server.js';

const ROOM_CHECK_MS = 2_000;
const DISK_TIMEOUT_MS = 10_000;
/** Each try of the store costs a restart of the broker. */
const STORE_BACKOFF = { firstDelayMs: 5_000, maxDelayMs: 300_000 };
/** The stream has its own limit. Without this, nats-server refuses it on a small or crowded disk. */
const STORE_CONFIG = 'jetstream { max_file_store: 1GB }\n';

const brokerState = z.object({ password: z.string().regex(/^[0-9a-f]+$/), port: z.int() });
type BrokerState = z.infer<typeof brokerState>;

/** The port is kept, so that a restart changes no file. */
function brokerStateFile(stateDir: string): StateFile<BrokerState> {
  return new StateFile(realEnv, join(stateDir, 'broker.json'), {
    version: 1,
    parse: (data) => brokerState.parse(data),
  });
}

/** Runs a private nats-server on loopback until `scope` closes, and keeps its address published. */
export async function startBroker(scope: Scope, config: Config, log: Logger): Promise<void> {
  const stateDir = await claimStateDir(scope, realEnv, config.rootDir, 'broker');
  const file = brokerStateFile(stateDir);
  const stored = await file.readUnlessDamaged((error) => log.warn(error.message));
  const { password, port } = stored ?? {
    password: randomBytes(32).toString('hex'),
    port: ANY_PORT,
  };
  const broker = new Broker({ config, log, stateDir, password }, port);
  const saveState = publisherOf(scope, file, log);
  const saveAddress = publisherOf(scope, busAddressFile(realEnv, config.rootDir), log);
  let published: number | undefined;

  await broker.configure();
  await supervise(scope, 'broker', log, async (life) => {
    const child = await broker.launch(life);
    if (child.port !== published) {
      const url = `nats://${USER}:${password}@${HOST}:${child.port}`;
      await saveState({ password, port: child.port });
      await saveAddress({ url, nodeName: config.nodeName, serverName: broker.serverName });
      published = child.port;
    }
    return child;
  });
}

interface Setting {
  config: Config;
  log: Logger;
  stateDir: string;
  password: string;
}

/** Finds a way to run: on another port if its own is taken, and with no store on a full disk. */
class Broker {
  readonly serverName: string;
  readonly #setting: Setting;
  #port: number;
  #storeFailures = 0;
  #storeFailedAt = 0;

  constructor(setting: Setting, port: number) {
    const digest = createHash('sha256').update(setting.password).digest('hex');
    this.serverName = `caulk-${digest.slice(0, 16)}`;
    this.#setting = setting;
    this.#port = port;
  }

  /** Writes what every launch needs. The password is in a file, as any user can read a command line. */
  async configure(): Promise<void> {
    await this.#writeConfig('nats.conf', '');
  }

  async launch(life: Scope): Promise<NatsServer> {
    const { stateDir, log } = this.#setting;
    let failure: unknown;
    // nats-server does not start with a store that it cannot write, and can hang on one that fills.
    if (await life.wait(this.#mayUseStore(), DISK_TIMEOUT_MS).catch(() => false)) {
      try {
        const file = await this.#writeConfig('nats-with-history.conf', STORE_CONFIG);
        const child = await this.#listen(life, ['-c', file, '-js', '-sd', stateDir]);
        void child.storeFailed.then(() => {
          this.#noteStoreFailure();
          life.end(new Error('cannot write the event history'));
        });
        return child;
      } catch (error) {
        life.throwIfAborted();
        failure = error;
        this.#noteStoreFailure();
      }
    }
    const child = await this.#listen(life, ['-c', join(stateDir, 'nats.conf')]);
    const why = failure === undefined ? 'its disk is full' : messageOf(failure);
    log.warn(`the broker keeps no event history for now: ${why}`);
    life.every(ROOM_CHECK_MS, async () => {
      if (await this.#mayUseStore()) life.end(new Error('may keep the event history again'));
    });
    return child;
  }

  async #listen(life: Scope, args: string[]): Promise<NatsServer> {
    const { config, log, password } = this.#setting;
    const { serverName } = this;
    const options = { program: config.natsServer, args, serverName, password };
    const child = await startNatsServer(life, { ...options, port: this.#port }).catch(
      (error: unknown) => {
        if (!(error instanceof PortTakenError)) throw error;
        log.warn(`the broker's port ${this.#port} is taken, and it moves to another`);
        return startNatsServer(life, { ...options, port: ANY_PORT });
      },
    );
    this.#port = child.port;
    return child;
  }

  async #writeConfig(name: string, more: string): Promise<string> {
    const { stateDir, password } = this.#setting;
    const path = join(stateDir, name);
    const text = `authorization { user: "${USER}", password: "${password}", timeout: 10 }\n${more}`;
    await replaceIfChanged(realEnv.disk, path, text);
    return path;
  }

  #noteStoreFailure(): void {
    if (performance.now() - this.#storeFailedAt > 2 * STORE_BACKOFF.maxDelayMs) {
      this.#storeFailures = 0;
    }
    this.#storeFailures++;
    this.#storeFailedAt = performance.now();
  }

  async #mayUseStore(): Promise<boolean> {
    const waitMs = backoffMs(STORE_BACKOFF, this.#storeFailures);
    if (performance.now() < this.#storeFailedAt + waitMs) return false;
    return (await shortageOf(this.#setting.stateDir).catch(() => 'unknown')) === undefined;
  }
}
