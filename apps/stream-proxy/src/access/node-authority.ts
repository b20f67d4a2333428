import {
  createPrivateKey,
  generateKeyPairSync,
  type KeyObject,
  X509Certificate,
} from 'node:crypto';
import { mkdir, readFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { dirname, join } from 'node:path';
import type { Env } from '@caulk/env';
import { isDiskFull, type Logger } from '@caulk/service';
import type { CertificateTerms, Party } from '@caulk/service/x509';
import { setAside } from '@caulk/state-file';
import type { Signer } from './signer.js';

/** In the state directory. Each `.pem` is a certificate and its key, so they change together. */
export const FILES = {
  authority: 'pki/ca.pem',
  authorityCertificate: 'pki/ca.crt',
  server: 'pki/server.pem',
  client: 'pki/client.pem',
} as const;

const AUTHORITY_LIFETIMES = 10;
const CLOCK_SKEW_MS = 3_600_000;
const AUTHORITY = { commonName: 'caulk-node-ca' };
const ADMINISTRATOR = { commonName: 'caulk-admin', organizations: ['system:masters'] };

export interface KeyPair {
  certificate: X509Certificate;
  key: KeyObject;
}

export interface AuthorityOptions {
  env: Env;
  stateDir: string;
  hosts: string[];
  lifetimeMs: number;
  log: Pick<Logger, 'info' | 'warn'>;
  /** Hears of each file that there was no room for. */
  onDiskFull?: (error: unknown) => void;
}

export function covers(certificate: X509Certificate, host: string): boolean {
  return (isIP(host) ? certificate.checkIP(host) : certificate.checkHost(host)) !== undefined;
}

/** Also true after the clock was set back, as on a box that has no battery for it. */
function isDue(certificate: X509Certificate, lifetimeMs: number, now: number): boolean {
  const leftMs = Date.parse(certificate.validTo) - now;
  return now < Date.parse(certificate.validFrom) || leftMs < lifetimeMs / 3;
}

/**
 * Makes the node's own certificates, and renews those that are due. On a full disk, the new ones
 * serve from memory: they are signed by the same key, so clients need none of them.
 */
export async function ensureCertificates(
  { env, stateDir, hosts, lifetimeMs, log, onDiskFull }: AuthorityOptions,
  now = Date.now(),
): Promise<Record<'authority' | 'server', KeyPair>> {
  let signer: Signer | undefined;
  const save = async (path: string, text: string): Promise<boolean> => {
    try {
      await mkdir(dirname(path), { recursive: true, mode: 0o700 });
      await env.disk.replace(path, text);
      return true;
    } catch (error) {
      if (!onDiskFull || !isDiskFull(error)) throw error;
      onDiskFull(error);
      return false;
    }
  };
  const ensure = async (
    use: CertificateTerms['use'],
    name: Omit<Party, 'key'>,
    authority?: KeyPair,
  ): Promise<KeyPair> => {
    const path = join(stateDir, FILES[use]);
    const lastsMs = authority ? lifetimeMs : lifetimeMs * AUTHORITY_LIFETIMES;
    const names = use === 'server' ? hosts : [];
    const old = await readPair(env, path, log);
    if (
      old &&
      !isDue(old.certificate, lastsMs, now) &&
      old.certificate.verify((authority ?? old).certificate.publicKey) &&
      names.every((host) => covers(old.certificate, host))
    ) {
      return old;
    }
    // The authority keeps its key, so what it has signed stays good.
    const kept = authority ? undefined : old?.key;
    const key = kept ?? generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey;
    signer ??= new (await import('./signer.js')).Signer();
    const pem = await signer.sign({
      use,
      subject: { ...name, key },
      issuer: { ...AUTHORITY, key: authority?.key ?? key },
      hosts: names,
      notBefore: new Date(Math.max(0, now - CLOCK_SKEW_MS)),
      notAfter: new Date(now + lastsMs),
    });
    if ((await save(path, pem + pemOf(key))) && old) log.info(`renewed ${path}`);
    return { certificate: new X509Certificate(pem), key };
  };
  try {
    const authority = await ensure('authority', AUTHORITY);
    const publicPath = join(stateDir, FILES.authorityCertificate);
    const publicPem = authority.certificate.toString();
    if ((await readIfThere(publicPath)) !== publicPem) await save(publicPath, publicPem);
    await ensure('client', ADMINISTRATOR, authority);
    return { authority, server: await ensure('server', { commonName: 'caulk' }, authority) };
  } finally {
    await signer?.close();
  }
}

export function pemOf(key: KeyObject): string {
  return key.export({ type: 'pkcs8', format: 'pem' }).toString();
}

async function readIfThere(path: string): Promise<string | undefined> {
  try {
    return await readFile(path, 'utf8');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

async function readPair(
  env: Env,
  path: string,
  log: AuthorityOptions['log'],
): Promise<KeyPair | undefined> {
  const pem = await readIfThere(path);
  if (pem === undefined) return undefined;
  try {
    return { certificate: new X509Certificate(pem), key: createPrivateKey(pem) };
  } catch {
    const keptAs = await setAside(env, path);
    log.warn(`${path} is damaged, and was set aside as ${keptAs}: run \`caulk kubeconfig\` again`);
    return undefined;
  }
}
