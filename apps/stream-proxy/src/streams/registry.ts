import { randomBytes } from 'node:crypto';
import type { Shared } from '@caulk/bus';
import {
  type AboutStream,
  closeStream,
  type EndedStream,
  heldForRun,
  type OpenStream,
  type PodView,
  streamEnded,
  streamsSnapshot,
  streamStarted,
} from '@caulk/contracts';
import type { Traffic } from '@caulk/kube-streams';
import { hasFinished } from '@caulk/pod-spec';
import { NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';
import { Counter, Gauge, type Service } from '@caulk/service';
import { HttpError } from '../http/errors.js';
import type { Call } from '../http/route.js';
import type { PodDirectory } from '../pods/directory.js';

/** How long a stream whose pod has gone may take to deliver its last output and its own Status. */
const DRAIN_MS = 2_000;
/** A short command then starts and ends under one hint. A read of the list is never behind. */
const HINT_DELAY_MS = 250;

export interface StreamRequest {
  kind: AboutStream['kind'];
  view: PodView;
  container?: string;
  /** Whether what it streams from has gone, though its pod is still listed. */
  isOver?: (view: PodView) => boolean;
}

export interface Stream {
  scope: Scope;
  /** Aborts when the stream is to be cut, with the message for its client. */
  signal: AbortSignal;
  traffic: Traffic;
  /** Announces the stream, once its client has been answered. */
  started: (how: Pick<AboutStream, 'transport' | 'protocol'>) => void;
}

export type StreamEnd = Pick<EndedStream, 'reason' | 'exitCode' | 'abandoned'>;

interface Held {
  traffic: Traffic;
  shown?: Omit<OpenStream, keyof Traffic>;
  cut: (reason: string, message: string) => void;
  ended: Promise<unknown>;
}

/** Every open stream: their limit, their events and metrics, and their end with their pod. */
export class StreamRegistry {
  readonly #service: Service;
  readonly #pods: PodDirectory;
  readonly #held = new ScopedMap<string, Held>();
  readonly #shared: Shared;
  readonly #metrics: Record<'ended' | 'bytes' | 'abandoned', Counter>;

  constructor(service: Service, pods: PodDirectory) {
    const { scope, bus } = service;
    this.#service = service;
    this.#pods = pods;
    this.#metrics = createMetrics(service, () => this.#list());
    this.#shared = bus.share(scope, streamsSnapshot, () => ({ streams: this.#list() }), {
      hintDelayMs: () => HINT_DELAY_MS,
    });
    bus.handle(scope, closeStream, async ({ id }, call) => {
      const held = this.#held.get(id);
      held?.cut('closed', "the node's administrator closed the stream");
      if (held) await call.wait(held.ended, NO_DEADLINE);
      return { wasOpen: held !== undefined };
    });
  }

  /** Runs `serve` as a stream. It is listed for exactly as long as that takes. */
  async run(
    call: Call,
    request: StreamRequest,
    serve: (stream: Stream) => Promise<StreamEnd>,
  ): Promise<void> {
    const { config, bus } = this.#service;
    if (this.#held.size >= config.maxStreams) {
      const message = `this node has its most streams open (${config.maxStreams}): close some (\`caulk streams\`), or raise --max-streams`;
      throw new HttpError(429, message);
    }
    const { kind, container, view } = request;
    const { run } = view;
    const { uid, name, namespace } = view.pod.metadata;
    let id: string;
    do id = randomBytes(4).toString('hex');
    while (this.#held.has(id));
    // The logs of a pod that has finished may be read long after its run.
    const heldFor = run === undefined || hasFinished(view.pod) ? undefined : heldForRun(run);
    // Not the stream's own scope, which aborts when the client goes: its end may take a while.
    await using listing = this.#service.scope.child('stream-listing', id);
    await using scope = call.scope.child('stream', `${id} ${kind} ${namespace}/${name}`, {
      heldFor,
    });
    const controller = new AbortController();
    let cutFor: string | undefined;
    const held: Held = {
      traffic: { bytesIn: 0, bytesOut: 0 },
      cut(reason, message) {
        cutFor ??= reason;
        controller.abort(new HttpError(503, message));
      },
      ended: new Promise<void>((resolve) => scope.onAbort(resolve)),
    };
    scope.throwIfAborted();
    this.#held.set(listing, id, held);
    this.#endWithPod(scope, request, held);
    const started: Stream['started'] = (how) => {
      const about = {
        id,
        kind,
        user: call.user.name,
        run,
        pod: { uid, name, namespace },
        container,
        ...how,
      };
      held.shown = { ...about, startedAt: Date.now() };
      bus.publish(streamStarted, about);
      this.#shared.changed();
    };
    let end: StreamEnd = { reason: 'failed' };
    try {
      end = await serve({ scope, signal: controller.signal, traffic: held.traffic, started });
    } catch (error) {
      if (cutFor !== undefined) end = { reason: 'cut' };
      else if (scope.aborted)
        end = { reason: this.#service.scope.aborted ? 'shutdown' : 'client-gone' };
      throw error;
    } finally {
      this.#finish(held, { ...end, reason: end.reason === 'cut' ? (cutFor ?? 'cut') : end.reason });
    }
  }

  #endWithPod(scope: Scope, { view, isOver }: StreamRequest, held: Held): void {
    let draining = false;
    const check = (): void => {
      const now = this.#pods.now(view);
      if (draining || (now && !isOver?.(now))) return;
      draining = true;
      const message = `${now ? 'the container' : 'the pod'} has stopped`;
      scope.after(DRAIN_MS, () => held.cut('pod-gone', message));
    };
    this.#pods.onChange(scope, check);
    check();
  }

  #finish(held: Held, { reason, exitCode, abandoned }: StreamEnd): void {
    if (!held.shown) return;
    const { startedAt, ...about } = held.shown;
    const { kind } = about;
    const { traffic } = held;
    held.shown = undefined;
    const durationMs = Date.now() - startedAt;
    this.#service.bus.publish(streamEnded, {
      ...about,
      ...traffic,
      durationMs,
      reason,
      exitCode,
      abandoned,
    });
    this.#shared.changed();
    this.#metrics.ended.inc({ kind, reason });
    this.#metrics.bytes.inc({ kind, direction: 'in' }, traffic.bytesIn);
    this.#metrics.bytes.inc({ kind, direction: 'out' }, traffic.bytesOut);
    if (abandoned) this.#metrics.abandoned.inc({ outcome: abandoned });
  }

  #list(): OpenStream[] {
    return [...this.#held.values()].flatMap(({ shown, traffic }) =>
      shown ? [{ ...shown, ...traffic }] : [],
    );
  }
}

function createMetrics(
  { metrics }: Service,
  list: () => OpenStream[],
): Record<'ended' | 'bytes' | 'abandoned', Counter> {
  const registers = [metrics];
  new Gauge({
    name: 'caulk_streams',
    help: 'Streams that are open.',
    labelNames: ['kind'],
    registers,
    collect() {
      for (const kind of ['exec', 'attach', 'port-forward', 'logs', 'run']) this.set({ kind }, 0);
      for (const { kind } of list()) this.inc({ kind });
    },
  });
  const counter = (name: string, help: string, ...labelNames: string[]): Counter =>
    new Counter({ name, help, labelNames, registers });
  return {
    ended: counter('caulk_streams_ended_total', 'Streams that have ended.', 'kind', 'reason'),
    bytes: counter(
      'caulk_stream_bytes_total',
      'The payload of streams that have ended.',
      'kind',
      'direction',
    ),
    abandoned: counter(
      'caulk_abandoned_execs_total',
      'Execs whose stream ended before their process, by what became of the process.',
      'outcome',
    ),
  };
}
