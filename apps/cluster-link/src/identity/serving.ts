import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { servingCertificateIssued, servingCertificateSnapshot } from '@caulk/contracts';
import { type Scope, Wakeup } from '@caulk/scope';
import type { Context } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import type { ApiNode } from '../node/types.js';
import { CertificateFile, hasItsKey, validityOf } from './certificate-file.js';
import { Renewal } from './renewal.js';

const ADDRESS_TYPES = ['Hostname', 'InternalDNS', 'ExternalDNS', 'InternalIP', 'ExternalIP'];

/** What the certificate must name. Nothing while the Node has no IP, as before a cloud gives it one. */
function hostsOf(node: ApiNode | undefined): string[] {
  const hosts = (node?.status?.addresses ?? [])
    .filter(({ type, address }) => ADDRESS_TYPES.includes(type) && address)
    .map(({ address }) => address);
  return hosts.some(isIP) ? [...new Set(hosts)].sort() : [];
}

function fits(pem: string, nodeName: string, hosts: readonly string[]): boolean {
  const certificate = new X509Certificate(pem);
  const names = (host: string): string | undefined =>
    isIP(host) ? certificate.checkIP(host) : certificate.checkHost(host, { subject: 'never' });
  return (
    certificate.subject.split('\n').includes(`CN=system:node:${nodeName}`) && hosts.every(names)
  );
}

/** Keeps a certificate from the cluster for the node's API, and shares it with stream-proxy. */
export function keepServingCertificate(context: Context, node: NodeKeeper): void {
  const { api, bus, config, env, scope: owner } = context;
  const file = new CertificateFile(env.disk, config, 'server');
  const renewal = new Renewal(context, 'server', file);
  renewal.showKubeletMetrics();
  const wakeup = new Wakeup();
  let state: { pem?: string | undefined } | undefined;
  const shared = bus.share(owner, servingCertificateSnapshot, () => state);
  let hosts: string[] = [];
  /** A signer may leave a name out, and would do so again. */
  let granted: { pem: string | undefined; hosts: string[] } | undefined;
  let request: Scope | undefined;

  owner.on(node, 'change', () => {
    const now = hostsOf(node.current);
    if (now.join() === hosts.join()) return;
    hosts = now;
    request?.end();
    wakeup.notify();
  });
  context.addProblems(owner, () =>
    node.current && hosts.length === 0 && !state?.pem
      ? ['the serving certificate waits for the Node to have an IP address']
      : [],
  );

  const share = (pem: string | undefined): void => {
    if (state && state.pem === pem) return;
    state = { pem };
    shared.changed();
  };
  const load = async (): Promise<string | undefined> => {
    const pem = await file.read();
    renewal.validity = pem && hasItsKey(pem) ? validityOf(pem) : undefined;
    share((renewal.validity?.to ?? 0) > Date.now() ? pem : undefined);
    return state?.pem;
  };

  const check = async (attempt: Scope): Promise<number> => {
    const pem = await load();
    const asked = hosts;
    if (asked.length === 0) return Infinity;
    const isGranted = granted?.pem === pem && granted?.hosts === asked;
    const suits = pem !== undefined && (isGranted || fits(pem, config.nodeName, asked));
    if (suits && renewal.dueInMs > 0) return renewal.dueInMs;
    await using scope = (request = attempt.child('serving-request'));
    // An approval can take longer than the old one lasts.
    scope.after((renewal.validity?.to ?? 0) - Date.now(), () => share(undefined));
    try {
      bus.publish(servingCertificateIssued, { expires: await renewal.obtain(scope, api, asked) });
    } catch (error) {
      if (hosts === asked) throw error;
      return 0;
    }
    granted = { pem: await load(), hosts: asked };
    return renewal.dueInMs;
  };
  owner.task('serving-certificate', '', (task) => renewal.keep(task, wakeup, check));
}
