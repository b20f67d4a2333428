import type { KubeClient } from '@caulk/kube-api';
import { messageOf, retry, type Scope, type Wakeup } from '@caulk/scope';
import { Counter, Gauge, isDiskFull, type Service } from '@caulk/service';
import {
  type CertificateFile,
  hasItsKey,
  type Use,
  type Validity,
  validityOf,
} from './certificate-file.js';
import { issueCertificate } from './issue.js';

/** Timers do not count a suspend or a step of the clock, and the files may be replaced. */
const RECHECK_MS = 60_000;
const REFUSED_BACKOFF = { firstDelayMs: 2_000, maxDelayMs: 5 * 60_000 };
const FULL_DISK_BACKOFF = { firstDelayMs: 500, maxDelayMs: 5_000 };
const NOUNS: Record<Use, string> = { client: 'client certificate', server: 'serving certificate' };
const ERROR_METRICS: Record<Use, string> = {
  client: 'kubelet_certificate_manager_client_expiration_renew_errors',
  server: 'kubelet_server_expiration_renew_errors',
};

/** What the client and the serving certificate share: when to renew, how, and what is shown of it. */
export class Renewal {
  /** That of the certificate in use. */
  validity: Validity | undefined;
  readonly #service: Service;
  readonly #use: Use;
  readonly #file: CertificateFile;
  /** Drawn for each node, so that those that joined together do not renew together. */
  readonly #shareOfLife = 0.7 + 0.2 * Math.random();
  /** Signers backdate, so a short-lived certificate may be due for renewal as it arrives. */
  #received: { at: number; to: number } | undefined;
  #errors: Counter | undefined;
  #problem: string | undefined;

  constructor(service: Service, use: Use, file: CertificateFile) {
    this.#service = service;
    this.#use = use;
    this.#file = file;
    service.addProblems(service.scope, () => (this.#problem ? [this.#problem] : []));
  }

  /** The time until the certificate should be renewed. */
  get dueInMs(): number {
    if (!this.validity) return 0;
    const { from, to } = this.validity;
    const soonest = this.#received?.to === to ? (this.#received.at + to) / 2 : -Infinity;
    const dueAt = Math.max(from + (to - from) * this.#shareOfLife, soonest);
    return dueAt - Date.now();
  }

  /** The kubelet has these only for a certificate that it renews, and alerts rest on that. */
  showKubeletMetrics(): void {
    const registers = [this.#service.metrics];
    const noun = NOUNS[this.#use];
    this.#errors = new Counter({
      name: ERROR_METRICS[this.#use],
      help: `Failed tries to get a ${noun}.`,
      registers,
    });
    const ttl: Gauge = new Gauge({
      name: `kubelet_certificate_manager_${this.#use}_ttl_seconds`,
      help: `The time until the ${noun} expires. +Inf if there is none.`,
      registers,
      collect: () => ttl.set(Math.trunc(((this.validity?.to ?? Infinity) - Date.now()) / 1000)),
    });
  }

  /** Repeats `check`, which resolves to the time until there may be something to do. */
  async keep(
    scope: Scope,
    wakeup: Wakeup,
    check: (scope: Scope) => Promise<number>,
  ): Promise<never> {
    const onFailure = (error: unknown): void => {
      this.#errors?.inc();
      this.#onTrouble(error);
    };
    for (;;) {
      const waitMs = await retry(scope, { ...REFUSED_BACKOFF, wakeup, onFailure }, check);
      this.#problem = undefined;
      await wakeup.wait(scope, Math.min(waitMs, RECHECK_MS));
    }
  }

  /** Asks the cluster for one and saves it. Resolves to when it expires. */
  async obtain(scope: Scope, client: KubeClient, hosts: readonly string[] = []): Promise<string> {
    const { config, log } = this.#service;
    const wanted = { use: this.#use, nodeName: config.nodeName, hosts };
    const pem = await issueCertificate(scope, client, wanted, (error) => {
      // Anything else is a failed call, and this is only the wait for an approval.
      if (error instanceof Error) this.#errors?.inc();
      this.#onTrouble(error);
    });
    const validity = validityOf(pem);
    if (!validity || !hasItsKey(pem)) throw new Error("the signed one is not for the node's key");
    if (validity.to <= Date.now()) {
      throw new Error("the signed one is not valid now: check the node's clock");
    }
    await this.save(scope, () => this.#file.save(pem));
    this.validity = validity;
    this.#received = { at: Date.now(), to: validity.to };
    const expires = new Date(validity.to).toISOString();
    log.info({ expires }, `${NOUNS[this.#use]} issued`);
    return expires;
  }

  /** Waits for room, as to begin anew would leave a signing request behind at each try. */
  save(scope: Scope, write: () => Promise<void>): Promise<void> {
    const onFailure = (error: unknown): void => {
      if (!isDiskFull(error)) throw error;
      this.#onTrouble(new Error('there is no room to save it: make room on that disk'));
    };
    return retry(scope, { ...FULL_DISK_BACKOFF, onFailure }, write);
  }

  #onTrouble(error: unknown): void {
    const problem = `cannot get a ${NOUNS[this.#use]}: ${messageOf(error)}`;
    if (problem !== this.#problem) this.#service.log.warn(problem);
    this.#problem = problem;
  }
}
