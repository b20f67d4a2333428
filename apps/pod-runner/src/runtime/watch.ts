import type { Runtime } from '@caulk/cri';
import { hasStatus, status } from '@caulk/grpc';
import type { StatusResponse } from '@caulk/proto/cri';
import { backoffMs, messageOf, NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { WaitingError } from '../pod/waiting.js';
import { readExits } from './exits.js';
import type { RuntimeFacts, RuntimeVersion } from './facts.js';
import { fingerprintOf, LIST_TIMEOUT_MS, type Listing, listPods } from './listing.js';
import { RelistMetrics } from './relist-metrics.js';

const POLL_MS = 1_000;
/** While the runtime tells of exits, the poll is only the net under that. It slows as nothing changes. */
const SLOW_POLL = { firstDelayMs: 5_000, maxDelayMs: 20_000 };
const RETRY_MS = 500;
const NETWORK_RETRY_MS = 1_000;
/** Pods that start together share one answer about the network. */
const STATUS_SHARED_MS = 250;
/** A restart of the runtime takes less than this. */
const UNHEALTHY_AFTER_MS = 30_000;

export interface WatchListener {
  /** The listing is not kept, so that idle memory does not grow with it. */
  onListing: (listing: Listing, version: RuntimeVersion) => void;
  onExit: (id: string) => void;
  /** The runtime has stopped answering, or answers again. */
  onReachability: (reachable: boolean) => void;
}

/** The one poll of the runtime, for all pods. */
export class RuntimeWatch {
  readonly #service: Service;
  readonly #runtime: Runtime;
  readonly #due = new Wakeup();
  readonly #removed = new Set<string>();
  readonly #facts: RuntimeFacts;
  readonly #metrics: RelistMetrics;
  #failure: string | undefined;
  #exits: Scope | undefined;
  #hasExitStream = true;
  #fingerprint = '';
  #sameListings = 0;
  #status: { askedAt: number; reply: Promise<StatusResponse> } | undefined;

  constructor(service: Service, runtime: Runtime, facts: RuntimeFacts) {
    this.#facts = facts;
    this.#metrics = new RelistMetrics(service.metrics);
    this.#service = service;
    this.#runtime = runtime;
  }

  /** Why the last poll failed, if it did. */
  get failure(): string | undefined {
    return this.#failure;
  }

  start(listener: WatchListener): void {
    const { scope } = this.#service;
    this.#service.addProblems(scope, () => (this.#failure === undefined ? [] : [this.#failure]));
    let failingSince = Infinity;
    this.#service.addHealthCheck(scope, () =>
      scope.clock.monotonic() - failingSince > UNHEALTHY_AFTER_MS ? this.#failure : undefined,
    );
    scope.task('runtime-watch', '', async (task) => {
      for (;;) {
        const beganAt = scope.clock.monotonic();
        await this.#poll(task, listener);
        this.#metrics.notePoll(beganAt, scope.clock.monotonic());
        failingSince = this.#failure === undefined ? Infinity : Math.min(failingSince, beganAt);
        const periodMs =
          this.#exits?.aborted === false ? backoffMs(SLOW_POLL, this.#sameListings) : POLL_MS;
        await this.#due.wait(task, this.#failure === undefined ? periodMs : RETRY_MS);
      }
    });
  }

  pollNow(): void {
    this.#due.notify();
  }

  /** Keeps sandboxes that have just been removed out of a listing that is already under way. */
  noteRemoved(sandboxIds: readonly string[]): void {
    for (const id of sandboxIds) this.#removed.add(id);
  }

  /** Throws a `WaitingError` while the runtime cannot give a pod a network of its own. */
  async requireNetwork(scope: Scope): Promise<void> {
    const reply = await scope.wait(this.#recentStatus(), NO_DEADLINE);
    const network = reply.status?.conditions.find(({ type }) => type === 'NetworkReady');
    if (!network || network.status) return;
    throw new WaitingError(
      'NetworkNotReady',
      `the runtime's network is not ready (${network.message}): install a CNI configuration, or set hostNetwork: true`,
      NETWORK_RETRY_MS,
    );
  }

  #recentStatus(): Promise<StatusResponse> {
    const now = this.#service.scope.clock.monotonic();
    if (this.#status && now - this.#status.askedAt < STATUS_SHARED_MS) return this.#status.reply;
    const reply = this.#runtime.call('status', { verbose: false }, { timeoutMs: LIST_TIMEOUT_MS });
    reply.catch(() => (this.#status = undefined));
    this.#status = { askedAt: now, reply };
    return reply;
  }

  async #poll(scope: Scope, listener: WatchListener): Promise<void> {
    const { log } = this.#service;
    const before = this.#failure;
    let listing: Listing;
    let version: RuntimeVersion;
    try {
      version = await this.#facts.version();
      // Subscribe, then list.
      if (version.name === 'containerd' && before === undefined) this.#followExits(scope, listener);
      this.#removed.clear();
      listing = await listPods(scope, this.#runtime, this.#removed);
    } catch (error) {
      scope.throwIfAborted();
      this.#facts.forget();
      this.#failure = this.#explain(error);
      if (before === undefined) log.error(`${this.#failure}. Still trying`);
      if (before === undefined) listener.onReachability(false);
      return;
    }
    this.#failure = undefined;
    const fingerprint = fingerprintOf(listing);
    this.#sameListings = fingerprint === this.#fingerprint ? this.#sameListings + 1 : 1;
    this.#fingerprint = fingerprint;
    this.#metrics.noteListing(listing);
    try {
      listener.onListing(listing, version);
    } catch (error) {
      scope.report(error);
    }
    if (before === undefined) return;
    log.info('the container runtime answers');
    listener.onReachability(true);
  }

  #followExits(scope: Scope, { onExit }: WatchListener): void {
    if (!this.#hasExitStream || this.#exits?.aborted === false) return;
    const endpoint = this.#service.config.containerRuntimeEndpoint;
    this.#exits = scope.task('runtime-exits', '', async (task) => {
      await readExits(task, this.#service.env, endpoint, onExit).catch((error: unknown) => {
        if (hasStatus(error, status.UNIMPLEMENTED)) this.#hasExitStream = false;
      });
      // The runtime has probably gone. The pause keeps a stream that always fails from spinning.
      this.#facts.forget();
      await task.sleep(RETRY_MS);
      scope.after(0, () => this.pollNow());
    });
  }

  #explain(error: unknown): string {
    const endpoint = this.#service.config.containerRuntimeEndpoint;
    if (hasStatus(error, status.UNAVAILABLE, status.UNIMPLEMENTED)) return messageOf(error);
    return hasStatus(error, status.DEADLINE_EXCEEDED)
      ? `the container runtime at ${endpoint} hangs: see its log, or restart it`
      : `the container runtime at ${endpoint} cannot list its pods (${messageOf(error)}): see its log`;
  }
}
