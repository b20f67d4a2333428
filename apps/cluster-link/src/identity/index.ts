import { existsSync } from 'node:fs';
import { clientCertificateIssued } from '@caulk/contracts';
import { KubeClient, readKubeconfig } from '@caulk/kube-api';
import { messageOf, retry, type Scope } from '@caulk/scope';
import { ConfigError, Gauge, isDiskFull, type Service } from '@caulk/service';
import { issueCertificate } from './issue.js';
import { CredentialStore, type Validity, validityOf } from './store.js';

/** Timers do not count a suspend or a step of the clock, and the files may be replaced. */
const RECHECK_MS = 60_000;
const REFUSED_BACKOFF = { firstDelayMs: 2_000, maxDelayMs: 5 * 60_000 };
const FULL_DISK_BACKOFF = { firstDelayMs: 500, maxDelayMs: 5_000 };

/** A client with the node's identity, which it obtains and renews in the background. */
export async function connectToCluster(service: Service): Promise<KubeClient> {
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
  const api = new KubeClient(scope, () =>
    bootstrapKubeconfig === undefined || existsSync(kubeconfig)
      ? store.load()
      : Promise.reject(new Error('the node waits for its first client certificate')),
  );
  const keeper = new CertificateKeeper(service, store, api);
  scope.task('client-certificate', '', (task) => keeper.run(task));
  return api;
}

class CertificateKeeper {
  readonly #service: Service;
  readonly #store: CredentialStore;
  readonly #api: KubeClient;
  /** Drawn for each node, so that those that joined together do not renew together. */
  readonly #shareOfLife = 0.7 + 0.2 * Math.random();
  #validity: Validity | undefined;
  #problem: string | undefined;

  constructor(service: Service, store: CredentialStore, api: KubeClient) {
    this.#service = service;
    this.#store = store;
    this.#api = api;
    service.addProblems(service.scope, () => (this.#problem ? [this.#problem] : []));
    const expiry: Gauge = new Gauge({
      name: 'caulk_client_certificate_expiry_seconds',
      help: "When the node's client certificate expires, since 1970. 0 if it has none.",
      registers: [service.metrics],
      collect: () => expiry.set((this.#validity?.to ?? 0) / 1000),
    });
  }

  async run(scope: Scope): Promise<never> {
    const backoff = { ...REFUSED_BACKOFF, onFailure: this.#onTrouble };
    for (;;) {
      const waitMs = await retry(scope, backoff, (attempt) => this.#check(attempt));
      this.#problem = undefined;
      await scope.sleep(Math.min(waitMs, RECHECK_MS));
    }
  }

  readonly #onTrouble = (error: unknown): void => {
    const problem = `cannot get a client certificate: ${messageOf(error)}`;
    if (problem !== this.#problem) this.#service.log.warn(problem);
    this.#problem = problem;
  };

  /** Resolves to the time until there may be something to do. */
  async #check(scope: Scope): Promise<number> {
    const { bootstrapKubeconfig, rotateCertificates } = this.#service.config;
    const access = await this.#store.load().catch(() => undefined);
    const validity = (this.#validity = validityOf(access?.cert));
    const expired = validity !== undefined && validity.to <= Date.now();
    if ((!access || expired) && bootstrapKubeconfig && existsSync(bootstrapKubeconfig)) {
      const bootstrap = new KubeClient(scope, () => readKubeconfig(bootstrapKubeconfig));
      const cluster = await readKubeconfig(bootstrapKubeconfig);
      await this.#obtain(scope, bootstrap);
      await this.#save(scope, () => this.#store.saveKubeconfig(cluster));
    } else if (expired) {
      throw new Error('the one in the kubeconfig has expired: replace it, or join the node again');
    } else {
      if (!validity || !rotateCertificates) return Infinity;
      const { from, to } = validity;
      const waitMs = from + (to - from) * this.#shareOfLife - Date.now();
      if (waitMs > 0) return waitMs;
      // Once it has expired, only the bootstrap credentials can help.
      scope.after(to - Date.now(), () => scope.end(new Error('the old one expired meanwhile')));
      await this.#obtain(scope, this.#api);
    }
    this.#api.reload();
    // Signers backdate, so a short-lived certificate may be due for renewal as it arrives.
    return ((this.#validity?.to ?? 0) - Date.now()) / 2;
  }

  /** Waits for room, as to begin anew would leave a signing request behind at each try. */
  #save(scope: Scope, write: () => Promise<void>): Promise<void> {
    const onFailure = (error: unknown): void => {
      if (!isDiskFull(error)) throw error;
      this.#onTrouble(new Error('there is no room to save it: make room on that disk'));
    };
    return retry(scope, { ...FULL_DISK_BACKOFF, onFailure }, write);
  }

  async #obtain(scope: Scope, client: KubeClient): Promise<void> {
    const { bus, config, log } = this.#service;
    const pem = await issueCertificate(scope, client, config.nodeName, this.#onTrouble);
    const validity = validityOf(pem);
    if (!validity || validity.to <= Date.now()) {
      throw new Error("the signed one is not valid now: check the node's clock");
    }
    await this.#save(scope, () => this.#store.saveCertificate(pem));
    this.#validity = validity;
    const expires = new Date(validity.to).toISOString();
    bus.publish(clientCertificateIssued, { expires });
    log.info({ expires }, 'client certificate issued');
  }
}
