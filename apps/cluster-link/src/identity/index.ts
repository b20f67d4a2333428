import { existsSync } from 'node:fs';
import { clientCertificateIssued } from '@caulk/contracts';
import { type ClientOptions, KubeClient, readKubeconfig } from '@caulk/kube-api';
import { messageOf, type Scope, Wakeup } from '@caulk/scope';
import { ConfigError, Gauge, type Service } from '@caulk/service';
import { validityOf } from './certificate-file.js';
import { Renewal } from './renewal.js';
import { CredentialStore } from './store.js';

/** A client with the node's identity, which it obtains and renews in the background. */
export async function connectToCluster(
  service: Service,
  options: ClientOptions,
): Promise<KubeClient> {
  const { config, scope } = service;
  const { kubeconfig, bootstrapKubeconfig } = config;
  if (kubeconfig === undefined) throw new ConfigError('cluster-link needs --kubeconfig');
  const store = new CredentialStore(service.env.disk, kubeconfig, config);
  try {
    await store.load().catch((error: unknown) => {
      if (bootstrapKubeconfig === undefined) throw error;
      return readKubeconfig(bootstrapKubeconfig);
    });
  } catch (error) {
    throw new ConfigError(messageOf(error));
  }
  const load = (): ReturnType<CredentialStore['load']> =>
    bootstrapKubeconfig === undefined || existsSync(kubeconfig)
      ? store.load()
      : Promise.reject(new Error('the node waits for its first client certificate'));
  const api = new KubeClient(scope, load, options);
  keepClientCertificate(service, store, api, options);
  return api;
}

function keepClientCertificate(
  service: Service,
  store: CredentialStore,
  api: KubeClient,
  options: ClientOptions,
): void {
  const { bootstrapKubeconfig, rotateCertificates } = service.config;
  const renewal = new Renewal(service, 'client', store.certificate);
  if (rotateCertificates) renewal.showKubeletMetrics();
  const expiry: Gauge = new Gauge({
    name: 'caulk_client_certificate_expiry_seconds',
    help: "When the node's client certificate expires, since 1970. 0 if it has none.",
    registers: [service.metrics],
    collect: () => expiry.set((renewal.validity?.to ?? 0) / 1000),
  });
  const obtain = async (scope: Scope, client: KubeClient): Promise<void> => {
    service.bus.publish(clientCertificateIssued, { expires: await renewal.obtain(scope, client) });
  };

  const check = async (scope: Scope): Promise<number> => {
    const access = await store.load().catch(() => undefined);
    const validity = (renewal.validity = validityOf(access?.cert));
    const expired = validity !== undefined && validity.to <= Date.now();
    if ((!access || expired) && bootstrapKubeconfig && existsSync(bootstrapKubeconfig)) {
      const bootstrap = new KubeClient(scope, () => readKubeconfig(bootstrapKubeconfig), options);
      const cluster = await readKubeconfig(bootstrapKubeconfig);
      await obtain(scope, bootstrap);
      await renewal.save(scope, () => store.saveKubeconfig(cluster));
    } else if (expired) {
      throw new Error('the one in the kubeconfig has expired: replace it, or join the node again');
    } else {
      if (!validity || !rotateCertificates) return Infinity;
      if (renewal.dueInMs > 0) return renewal.dueInMs;
      // Once it has expired, only the bootstrap credentials can help.
      scope.after(validity.to - Date.now(), () =>
        scope.end(new Error('the old one expired meanwhile')),
      );
      await obtain(scope, api);
    }
    api.reload();
    return renewal.dueInMs;
  };
  service.scope.task('client-certificate', '', (task) => renewal.keep(task, new Wakeup(), check));
}
