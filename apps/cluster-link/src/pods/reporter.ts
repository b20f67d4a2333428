import { isDeepStrictEqual } from 'node:util';
import type { Followed } from '@caulk/bus';
import { podsSnapshot, type PodView } from '@caulk/contracts';
import { apiPath, hasCode } from '@caulk/kube-api';
import { fullName, type Pod } from '@caulk/pod-spec';
import { backoffMs, type Scope, ScopedMap, Wakeup } from '@caulk/scope';
import { type Context, troubleOf } from '../context.js';
import { hostIPsOf } from '../node/addresses.js';
import type { NodeKeeper } from '../node/keeper.js';
import { type BoundPods, isMirror } from './bound-pods.js';
import { withHostIPs } from './host-ips.js';
import { nextWrite, type Write } from './plan.js';
import { showsHealth } from './status-patch.js';

/** A write that changed nothing, or that the watch has not shown, is made again after this. */
const REPEAT_MS = 10_000;
const BACKOFF = { firstDelayMs: 100, maxDelayMs: REPEAT_MS };
const RUNNER_PATIENCE_MS = 30_000;

/**
 * Writes mirrors, status and final deletes. A name has a task for just as long as a write is due,
 * and each write is planned from the newest state, so nothing queues up while the server is away.
 */
export class PodReporter {
  readonly #context: Context;
  readonly #pods: BoundPods;
  readonly #node: NodeKeeper;
  readonly #local: Followed<ReturnType<typeof podsSnapshot.state.parse>>;
  readonly #tasks = new ScopedMap<string, Wakeup>();
  /** Undefined until pod-runner's first answer. */
  #views: Map<string, PodView[]> | undefined;
  #draining: boolean | undefined;
  #readingManifests: boolean | undefined;
  #runnerAnsweredAt = performance.now();
  /** Device health is behind a feature gate, and a server without it drops the field. */
  #keepsHealth = true;
  #hostIPs: string[] = [];

  constructor(context: Context, pods: BoundPods, node: NodeKeeper) {
    const { bus, scope } = context;
    this.#context = context;
    this.#pods = pods;
    this.#node = node;
    this.#local = bus.follow(scope, podsSnapshot, (state) => {
      const hasRead = this.#readingManifests && !state.readingManifests;
      this.#readingManifests = state.readingManifests;
      this.#takeViews(state.pods);
      if (hasRead) for (const name of pods.names()) this.#review(name);
      if (state.draining !== this.#draining) node.reportSoon();
      this.#draining = state.draining;
    });
    const reviewAll = (): void => {
      for (const name of [...pods.names(), ...(this.#views?.keys() ?? [])]) this.#review(name);
    };
    scope.on(pods, 'pod', (name: string) => this.#review(name));
    scope.on(pods, 'listed', reviewAll);
    scope.on(node, 'uid', reviewAll);
    scope.on(node, 'change', () => {
      const before = this.#hostIPs;
      this.#hostIPs = hostIPsOf(node.current);
      if (this.#hostIPs.join() !== before.join()) reviewAll();
    });
  }

  /** Why pods cannot be run. A restart of pod-runner is too short to count. */
  runnerProblem(): string | undefined {
    const { current, failure } = this.#local;
    if (current?.shuttingDown) return 'node is shutting down';
    if (current?.draining) return 'node is shutting down: it has been drained with `caulk drain`';
    if (!failure) this.#runnerAnsweredAt = performance.now();
    const tooLong = performance.now() - this.#runnerAnsweredAt > RUNNER_PATIENCE_MS;
    return tooLong ? failure?.message : undefined;
  }

  #takeViews(views: PodView[]): void {
    const before = this.#views;
    const now = (this.#views = new Map<string, PodView[]>());
    for (const view of views) {
      const name = fullName(view.pod);
      now.set(name, [...(now.get(name) ?? []), view]);
    }
    // A view that has not changed is the same object, so comparing it costs nothing.
    for (const name of new Set([...(before?.keys() ?? this.#pods.names()), ...now.keys()])) {
      if (!before || !isDeepStrictEqual(now.get(name), before.get(name))) this.#review(name);
    }
  }

  #plan(name: string): Write | undefined {
    // Without both sides, a mirror would look missing or orphaned.
    if (!this.#pods.listed || !this.#views) return undefined;
    const node = this.#node.current?.metadata;
    const owner = node && { name: node.name, uid: node.uid };
    const held = this.#pods.named(name)?.pod;
    if (held && isMirror(held) && this.#readingManifests && !this.#views.has(name))
      return undefined;
    // Until the Node has been read, a pod keeps the addresses that it has.
    const ips = node ? this.#hostIPs : (held?.status?.hostIPs?.map(({ ip }) => ip) ?? []);
    const views = (this.#views.get(name) ?? []).map((view) => withHostIPs(view, ips));
    return nextWrite(held, views, owner, this.#keepsHealth);
  }

  #review(name: string): void {
    const changed = this.#tasks.get(name);
    if (changed) changed.notify();
    else if (this.#plan(name)) {
      this.#context.scope.task('pod-report', name, (scope) => this.#report(scope, name));
    }
  }

  async #report(scope: Scope, name: string): Promise<void> {
    const changed = new Wakeup();
    this.#tasks.set(scope, name, changed);
    this.#context.api.onReturn(scope, changed.notify);
    const trouble = troubleOf(this.#context, scope, `report the pod ${name}`);
    let sent = { signature: '', repeatAt: 0 };
    let failures = 0;
    for (let write = this.#plan(name); write; write = this.#plan(name)) {
      const signature = signatureOf(write);
      if (signature === sent.signature && performance.now() < sent.repeatAt) {
        await changed.wait(scope, sent.repeatAt - performance.now());
        continue;
      }
      try {
        await this.#send(scope, write);
        trouble(undefined);
        sent = { signature, repeatAt: performance.now() + REPEAT_MS };
        failures = 0;
      } catch (error) {
        scope.throwIfAborted();
        trouble(error);
        await scope.sleep(BACKOFF.firstDelayMs);
        await changed.wait(scope, backoffMs(BACKOFF, ++failures));
      }
    }
    // At once, so that a change in this same turn starts a new task.
    scope.end();
  }

  async #send(scope: Scope, write: Write): Promise<void> {
    const { api } = this.#context;
    const { namespace, name, uid } = (write.kind === 'create-mirror' ? write.mirror : write.pod)
      .metadata;
    const path = apiPath`/api/v1/namespaces/${namespace}/pods/${name}`;
    try {
      if (write.kind === 'create-mirror') {
        await api.create(scope, apiPath`/api/v1/namespaces/${namespace}/pods`, write.mirror);
      } else if (write.kind === 'delete') {
        await api.delete(scope, path, { gracePeriodSeconds: 0, preconditions: { uid } });
      } else {
        const patch = { metadata: { uid }, status: write.status };
        const patched = await api.patch<Pod>(scope, `${path}/status`, patch);
        if (showsHealth({ ...patched, status: write.status }))
          this.#keepsHealth = showsHealth(patched);
        this.#pods.refresh(patched);
      }
    } catch (error) {
      // The pod has gone, or another has its name: the watch will say which. If it says nothing,
      // the write is repeated, as a server that has just started knows no pod yet.
      const overtaken = write.kind === 'create-mirror' ? [409] : [404, 409];
      if (!hasCode(error, ...overtaken)) throw error;
    }
  }
}

function signatureOf(write: Write): string {
  if (write.kind === 'create-mirror') return JSON.stringify(write);
  const { uid, resourceVersion } = write.pod.metadata;
  return JSON.stringify(write.kind === 'delete' ? [uid] : [uid, resourceVersion, write.status]);
}
