import { randomBytes } from 'node:crypto';
import { ApiError, apiPath, hasCode } from '@caulk/kube-api';
import { apiTime, fullName } from '@caulk/pod-spec';
import { messageOf, NO_DEADLINE, type Scope, ScopedMap, Wakeup } from '@caulk/scope';
import { Counter, Gauge } from '@caulk/service';
import type { Context } from '../context.js';
import type { BoundPods } from '../pods/bound-pods.js';

const MAX_QUEUED = 1_000;
const MAX_REMEMBERED_PER_POD = 32;
const MAX_MESSAGE_LENGTH = 1_024;
/** With this between two writes, a node sends at most the kubelet's 50 a second. */
const PAUSE_MS = 20;

export interface Occurrence {
  /** The Node's own if this and `claim` are absent. */
  pod?: { uid: string; name: string; namespace: string };
  claim?: { uid: string; name: string; namespace: string };
  container?: string | undefined;
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
}

interface Queued extends Occurrence {
  count: number;
  firstAt: number;
  lastAt: number;
}

/** The Event that an occurrence has made, which a repeat counts up. */
type Sent = Map<string, { name: string; count: number }>;

/** Writes Events. Recording never waits: repeats merge, and a full queue drops its oldest. */
export class EventRecorder {
  readonly #context: Context;
  readonly #pods: BoundPods;
  readonly #queue = new Map<string, Queued>();
  readonly #sent = new ScopedMap<string, Sent>();
  readonly #wakeup = new Wakeup();
  readonly #dropped: Counter;

  constructor(context: Context, pods: BoundPods) {
    this.#context = context;
    this.#pods = pods;
    const registers = [context.metrics];
    this.#dropped = new Counter({
      name: 'caulk_api_events_dropped_total',
      help: 'Events that the API server refused, or that fell out of the full queue.',
      registers,
    });
    const queued: Gauge = new Gauge({
      name: 'caulk_api_events_queued',
      help: 'Events that wait for the API server.',
      registers,
      collect: () => queued.set(this.#queue.size),
    });
    context.scope.task('event-writer', '', (scope) => this.#drain(scope));
  }

  record(given: Occurrence): void {
    const occurrence = { ...given, message: given.message.slice(0, MAX_MESSAGE_LENGTH) };
    const { pod, claim, container, reason, message } = occurrence;
    const key = JSON.stringify([(pod ?? claim)?.uid, container, reason, message]);
    const now = this.#context.scope.clock.now();
    const { count = 0, firstAt = now } = this.#queue.get(key) ?? {};
    this.#queue.set(key, { ...occurrence, count: count + 1, firstAt, lastAt: now });
    if (dropOldest(this.#queue, MAX_QUEUED)) this.#dropped.inc();
    this.#wakeup.notify();
  }

  async #drain(scope: Scope): Promise<never> {
    const { api, log } = this.#context;
    const note = (error: unknown): void => log.debug(`cannot write an Event: ${messageOf(error)}`);
    for (;;) {
      await this.#wakeup.wait(scope, NO_DEADLINE);
      for (const [key, event] of this.#queue) {
        this.#queue.delete(key);
        await api.retry(scope, note, (attempt) =>
          this.#write(attempt, key, event).catch((error: unknown) => {
            const final =
              error instanceof ApiError && error.code < 500 && !hasCode(error, 401, 429);
            if (!final) throw error;
            note(error);
            this.#dropped.inc();
          }),
        );
        await scope.sleep(PAUSE_MS);
      }
    }
  }

  /** Kept only while the API server has the pod, or its mirror. */
  #sentFor({ pod }: Occurrence): Sent | undefined {
    const bound = pod && this.#pods.named(fullName({ metadata: pod }));
    if (!bound) return undefined;
    const { uid } = bound.pod.metadata;
    if (!this.#sent.has(uid)) this.#sent.set(bound.scope, uid, new Map());
    return this.#sent.get(uid);
  }

  async #write(scope: Scope, key: string, event: Queued): Promise<void> {
    const { api, config } = this.#context;
    const { pod, claim, type, reason, message } = event;
    const subject = pod ?? claim;
    const events = apiPath`/api/v1/namespaces/${subject?.namespace ?? 'default'}/events`;
    const lastTimestamp = apiTime(event.lastAt);
    const earlier = this.#sentFor(event)?.get(key);
    const count = (earlier?.count ?? 0) + event.count;
    if (earlier) {
      try {
        await api.patch(scope, events + apiPath`/${earlier.name}`, { count, lastTimestamp });
        earlier.count = count;
        return;
      } catch (error) {
        // Events expire.
        if (!hasCode(error, 404)) throw error;
      }
    }
    const host = config.nodeName;
    const stem = (subject?.name ?? host).slice(0, 200).replace(/[-.]+$/, '');
    const name = `${stem}.${event.firstAt.toString(16)}${randomBytes(3).toString('hex')}`;
    await api.create(scope, events, {
      metadata: { name },
      involvedObject: this.#referenceTo(event),
      source: { component: 'kubelet', host },
      reportingComponent: 'kubelet',
      reportingInstance: host,
      ...{ type, reason, message, count, firstTimestamp: apiTime(event.firstAt), lastTimestamp },
    });
    const sent = this.#sentFor(event);
    if (sent) dropOldest(sent.set(key, { name, count }), MAX_REMEMBERED_PER_POD);
  }

  #referenceTo({ pod, claim, container }: Occurrence): object {
    const { nodeName } = this.#context.config;
    if (claim) return { apiVersion: 'v1', kind: 'PersistentVolumeClaim', ...claim };
    // kubectl finds a Node's events by its name in place of a UID.
    if (!pod) return { kind: 'Node', name: nodeName, uid: nodeName };
    const spec = this.#pods.named(fullName({ metadata: pod }))?.pod.spec;
    const list = (['initContainers', 'ephemeralContainers'] as const).find((each) =>
      spec?.[each]?.some(({ name }) => name === container),
    );
    const fieldPath = container && `spec.${list ?? 'containers'}{${container}}`;
    return { apiVersion: 'v1', kind: 'Pod', ...pod, fieldPath };
  }
}

function dropOldest(map: Map<string, unknown>, limit: number): boolean {
  const [oldest] = map.keys();
  return map.size > limit && oldest !== undefined && map.delete(oldest);
}
