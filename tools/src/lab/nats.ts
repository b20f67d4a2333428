import { randomBytes } from 'node:crypto';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { program } from '../programs/find.js';
import { Daemon } from './daemon.js';
import { freePort } from './free-port.js';
import { tempDir } from './temp-dir.js';

export interface NatsOptions {
  /** More lines for the server's configuration file, such as `max_payload: 4096`. */
  config?: string;
}

export class LabNats extends Daemon {
  readonly user = `u${randomBytes(4).toString('hex')}`;
  readonly password = `p${randomBytes(16).toString('hex')}`;
  readonly port: number;
  /** With the credentials in it, as `--nats` takes it. */
  readonly url: string;
  readonly #store: string;

  constructor(scope: Scope, port: number, { config = '' }: NatsOptions) {
    const directory = tempDir(scope);
    const configFile = join(directory, 'nats.conf');
    super(scope, {
      label: 'nats-server',
      command: program('nats-server'),
      args: ['--config', configFile],
      ready: (server) => server.waitForOutput('Server is ready'),
    });
    this.port = port;
    this.url = `nats://${this.user}:${this.password}@127.0.0.1:${port}`;
    this.#store = join(directory, 'store');
    const lines = [
      `listen: "127.0.0.1:${port}"`,
      `authorization { user: "${this.user}", password: "${this.password}" }`,
      `jetstream { store_dir: "${this.#store}" }`,
      config,
    ];
    writeFileSync(configFile, `${lines.join('\n')}\n`, { mode: 0o600 });
  }

  /** Comes back on the same port, with or without what JetStream had stored. */
  override start({ wipeStore = false } = {}): Promise<void> {
    if (wipeStore && !this.running) rmSync(this.#store, { recursive: true, force: true });
    return super.start();
  }
}

/** A real nats-server on loopback, with JetStream and credentials of its own. */
export async function startNats(scope: Scope, options: NatsOptions = {}): Promise<LabNats> {
  const nats = new LabNats(scope, await freePort(), options);
  await nats.start();
  return nats;
}
