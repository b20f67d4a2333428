import { randomBytes } from 'node:crypto';
import { chmod, mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { busClients, SERVICES } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import {
  busAddressFile,
  caulkDirOf,
  claimStateDir,
  type Config,
  ConfigError,
  type Logger,
  stateDirOf,
} from '@caulk/service';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { brokerConfig } from './broker-config.js';

/** With their modes. A container that has the root directory read-only cannot make them itself. */
const MOUNT_POINTS = {
  pods: 0o750,
  pki: 0o750,
  volumes: 0o700,
  plugins: 0o755,
  'device-plugins': 0o755,
  'pod-resources': 0o755,
};

const passwords = z.record(z.string(), z.string().regex(/^[0-9a-f]{64}$/));
type Passwords = z.infer<typeof passwords>;

/**
 * Writes the configuration of the broker at `config.nats`, and gives each of its users an address
 * file. Passwords are made once, and a repeat that changes nothing needs no room on the disk.
 */
export async function makeCredentials(parent: Scope, config: Config, log: Logger): Promise<void> {
  const { rootDir, nodeName } = config;
  const broker = brokerUrl(config.nats);
  await using scope = parent.child('credentials');
  // The address of an agent that is running must not be replaced.
  for (const other of ['agent', 'broker']) await claimStateDir(scope, realEnv, rootDir, other);
  const stateDir = await claimStateDir(scope, realEnv, rootDir, 'credentials');
  for (const name of [...SERVICES, 'nats']) await ownerOnly(stateDirOf(rootDir, name));
  await ownerOnly(caulkDirOf(rootDir));
  for (const [name, mode] of Object.entries(MOUNT_POINTS)) {
    await mkdir(join(rootDir, name), { recursive: true, mode });
  }

  const known = await keepPasswords(stateDir, log);
  const passwordOf = (user: string): string => known[user] ?? '';
  const configFile = join(stateDirOf(rootDir, 'nats'), 'nats.conf');
  const text = brokerConfig(nodeName, passwordOf);
  if (text !== (await readFile(configFile, 'utf8').catch(() => ''))) {
    await realEnv.disk.replace(configFile, text);
  }
  for (const service of [...SERVICES, undefined]) {
    const user = service ?? 'cli';
    const url = `${broker.protocol}//${user}:${passwordOf(user)}@${broker.host}`;
    const file = busAddressFile(realEnv, rootDir, service);
    const stored = await file.read().catch(() => undefined);
    if (stored?.url === url && stored.nodeName === nodeName) continue;
    await file.write({ url, nodeName, userForEachService: true });
  }
}

function brokerUrl(given = ''): URL {
  const url = URL.canParse(given) ? new URL(given) : undefined;
  if (url?.host && !url.username) return url;
  throw new ConfigError('give the broker to make users for with --nats, as nats://HOST:PORT');
}

/** Docker makes the missing source of a mount itself, and lets everyone read it. */
async function ownerOnly(directory: string): Promise<void> {
  await mkdir(directory, { recursive: true });
  await chmod(directory, 0o700);
}

async function keepPasswords(stateDir: string, log: Logger): Promise<Passwords> {
  const file = new StateFile(realEnv, join(stateDir, 'passwords.json'), {
    version: 1,
    parse: (data) => passwords.parse(data),
  });
  const stored = await file.readUnlessDamaged((error) =>
    log.warn(`${error.message}: restart the stack, so that it uses the new passwords`),
  );
  const known: Passwords = stored ?? {};
  const newcomers = busClients().filter(({ name }) => !(name in known));
  for (const { name } of newcomers) known[name] = randomBytes(32).toString('hex');
  if (newcomers.length > 0) await file.write(known);
  return known;
}
