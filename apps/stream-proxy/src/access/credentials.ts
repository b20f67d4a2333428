import { constants, X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createSecureContext, type TlsOptions } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { type ApiAccess, servingCertificateSnapshot } from '@caulk/contracts';
import { messageOf, NO_DEADLINE, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { CertificatesByName, OWN_NAME } from './by-name.js';
import { cipherList, curveList } from './ciphers.js';
import { covers, ensureCertificates, FILES, pemOf } from './node-authority.js';

const CHECK_PERIOD_MS = 60_000;
const FULL_DISK_PERIOD_MS = 5_000;
const MIN_LIFETIME_MS = 5_000;
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\n?/g;

export interface Credentials {
  tls: TlsOptions & { cert: string };
  /** What a client must trust. */
  trust: Pick<ApiAccess, 'authority' | 'authorityFile'>;
  /** Why the node's own certificates are not all on disk. */
  unsaved: string | undefined;
  /** Set if the cluster issues the API's certificate. It lasts as long as the server. */
  byName?: CertificatesByName;
}

/** The address by which a client on the node reaches a listener on `address`. */
export function reachableHost(address: string): string {
  return address === '0.0.0.0' || address === '::' ? '127.0.0.1' : address;
}

/** `issued` is the cluster's certificate with its key, once there is one. */
export async function loadCredentials(
  service: Service,
  host: string,
  earlier?: Credentials,
  issued?: string,
): Promise<Credentials> {
  const { config, env, stateDir, log } = service;
  const { tlsCertFile, tlsPrivateKeyFile, clientCaFile, certificateLifetimeMs } = config;
  if ((tlsCertFile === undefined) !== (tlsPrivateKeyFile === undefined)) {
    throw new Error(
      '--tls-cert-file and --tls-private-key-file go together: give both, or neither',
    );
  }
  if (certificateLifetimeMs < MIN_LIFETIME_MS) {
    throw new Error('--certificate-lifetime is too short to renew in time: give at least 5s');
  }
  const names = ['localhost', '127.0.0.1', '::1', config.nodeName, host, ...config.nodeIp];
  const bootstraps = config.serverTlsBootstrap && config.kubeconfig !== undefined;
  if (bootstraps) names.push(OWN_NAME);
  const hosts = [...new Set(names)].filter((name) => /^[\w.:-]+$/.test(name));
  let unsaved: string | undefined;
  const onDiskFull = (): void => {
    unsaved = `cannot save the API's certificates in ${stateDir} yet: make room on that disk`;
  };
  const lifetimeMs = certificateLifetimeMs;
  const own = await ensureCertificates({ env, stateDir, hosts, lifetimeMs, log, onDiskFull });
  const authority = own.authority.certificate.toString();
  // Given a lone certificate, OpenSSL builds and verifies its chain anew in each handshake.
  const ownChain = own.server.certificate.toString() + authority;
  const given = tlsCertFile && (await readCertificates(tlsCertFile, '--tls-cert-file'));
  const tls = {
    cert: given ?? ownChain,
    key: tlsPrivateKeyFile
      ? await readGiven(tlsPrivateKeyFile, '--tls-private-key-file')
      : pemOf(own.server.key),
    ca: authority + (clientCaFile ? await readCertificates(clientCaFile, '--client-ca-file') : ''),
    // As in Go, an intermediate in the client CA file is trusted by itself.
    allowPartialTrustChain: true,
    minVersion: config.tlsMinVersion === 'VersionTLS13' ? 'TLSv1.3' : 'TLSv1.2',
    ciphers: cipherList(config.tlsCipherSuites),
    ecdhCurve: curveList(config.tlsCurvePreferences).list,
    // Go clients never resume a session, and tickets are a third of a handshake with a certificate.
    secureOptions: constants.SSL_OP_NO_TICKET,
  } as const;
  try {
    if (given) createSecureContext(tls);
  } catch (cause) {
    const mend = 'give --tls-private-key-file the PEM key of --tls-cert-file, with no passphrase';
    throw new Error(`the API's certificate is unusable (${messageOf(cause)}): ${mend}`, { cause });
  }
  if (!bootstraps) {
    const authorityFile = tlsCertFile ?? FILES.authorityCertificate;
    return { tls, trust: { authority: given ?? authority, authorityFile }, unsaved };
  }
  const fromCluster = issued === undefined ? undefined : { ...tls, cert: issued, key: issued };
  const byName = earlier?.byName ?? new CertificatesByName();
  byName.set({ ...tls, cert: ownChain, key: pemOf(own.server.key) }, fromCluster);
  return {
    // As with the kubelet, a given certificate stays for clients that dial an address.
    tls: { ...(given ? tls : (fromCluster ?? tls)), SNICallback: byName.choose },
    trust: { authority, authorityFile: FILES.authorityCertificate },
    unsaved,
    byName,
  };
}

/**
 * Renews the node's certificates, rereads the user's and takes up the cluster's. After a failure
 * the old ones stay.
 */
export function keepCredentialsFresh(
  service: Service,
  host: string,
  first: Credentials,
  onChange: (credentials: Credentials) => void,
): void {
  const { bus, scope, config, log } = service;
  const wakeup = new Wakeup();
  // Over the bus, as in a container of its own this service cannot read the node's keys.
  const issued = first.byName && bus.follow(scope, servingCertificateSnapshot, wakeup.notify);
  if (config.serverTlsBootstrap && !issued) {
    log.warn('serverTLSBootstrap needs --kubeconfig: no cluster is asked for a certificate');
  }
  let current = first;
  let problem: string | undefined;
  service.addProblems(scope, () => {
    const validTo = config.tlsCertFile && new X509Certificate(current.tls.cert).validTo;
    const expired =
      validTo && Date.parse(validTo) < Date.now()
        ? `the API's certificate expired on ${validTo}: replace --tls-cert-file`
        : undefined;
    return [problem, current.unsaved, expired].flatMap((each) => each ?? []);
  });
  const refresh = async (): Promise<void> => {
    try {
      const fresh = await loadCredentials(service, host, current, issued?.current?.pem);
      if (!scope.aborted && !isDeepStrictEqual(fresh, current)) onChange(fresh);
      current = fresh;
      problem = undefined;
    } catch (error) {
      const message = `the API keeps its old certificates: ${messageOf(error)}`;
      if (message !== problem) log.warn(message);
      problem = message;
    }
  };
  scope.task('keep-credentials', '', async (task) => {
    for (;;) {
      const periodMs = current.unsaved ? FULL_DISK_PERIOD_MS : CHECK_PERIOD_MS;
      await wakeup.wait(task, Math.min(periodMs, config.certificateLifetimeMs / 20));
      await task.wait(refresh(), NO_DEADLINE);
    }
  });
}

export function accessTo(
  host: string,
  port: number,
  { tls, trust, byName }: Credentials,
): ApiAccess {
  const certificate = new X509Certificate(tls.cert);
  const firstName = /(?:DNS|IP Address):([^,]+)/.exec(certificate.subjectAltName ?? '')?.[1];
  const otherName = covers(certificate, host) ? undefined : firstName?.replace('*', 'node');
  return {
    server: `https://${host.includes(':') ? `[${host}]` : host}:${port}`,
    serverName: byName ? OWN_NAME : otherName,
    ...trust,
    clientFile: FILES.client,
  };
}

async function readGiven(path: string, flag: string): Promise<string> {
  try {
    return await readFile(path, 'utf8');
  } catch (cause) {
    throw new Error(`cannot read ${path} (${messageOf(cause)}): check ${flag}`, { cause });
  }
}

/** The certificates alone: the file may hold a key too, and these go to clients. */
async function readCertificates(path: string, flag: string): Promise<string> {
  const blocks = (await readGiven(path, flag)).match(CERTIFICATE) ?? [''];
  try {
    return blocks.map((block) => new X509Certificate(block).toString()).join('');
  } catch (cause) {
    throw new Error(`${path} does not hold PEM certificates: check ${flag}`, { cause });
  }
}
