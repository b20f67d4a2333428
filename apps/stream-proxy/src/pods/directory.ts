import { EventEmitter } from 'node:events';
import type { Bus, Followed } from '@caulk/bus';
import { podsSnapshot, type PodView } from '@caulk/contracts';
import { NO_DEADLINE, type Scope } from '@caulk/scope';
import { HttpError } from '../http/errors.js';
import type { Call } from '../http/route.js';

/** This service's copy of pod-runner's pods. */
export class PodDirectory {
  readonly #followed: Followed<{ pods: PodView[] }>;
  readonly #changes = new EventEmitter().setMaxListeners(0);
  #byRun = new Map<number | undefined, PodView>();

  constructor(scope: Scope, bus: Bus) {
    this.#followed = bus.follow(scope, podsSnapshot, ({ pods }) => {
      this.#byRun = new Map(pods.map((view) => [view.run, view]));
      this.#changes.emit('change');
    });
  }

  /** Whether pod-runner is away, so that the copy may be out of date. */
  get stale(): boolean {
    return this.#followed.failure !== undefined;
  }

  onChange(scope: Scope, listener: () => void): void {
    scope.on(this.#changes, 'change', listener);
  }

  /** The newest view of the same run, or undefined once pod-runner has let go of it. */
  now({ run }: PodView): PodView | undefined {
    return this.#byRun.get(run);
  }

  /** Never empty for lack of an answer: until pod-runner's first, it throws. */
  async all(scope: Scope): Promise<PodView[]> {
    return this.#followed.current?.pods ?? this.refresh(scope);
  }

  async refresh(scope: Scope): Promise<PodView[]> {
    return (await scope.wait(this.#followed.refresh(), NO_DEADLINE)).pods;
  }

  /**
   * Finds the pod that a call names, and passes it to `pick`. If either fails, the pod or its
   * container may only just have started, so the copy is refreshed for a second try.
   */
  async find<T>(call: Call, pick: (view: PodView) => T): Promise<T> {
    const known = await this.all(call.scope);
    try {
      return pick(named(known, call));
    } catch (error) {
      const fresh = await this.refresh(call.scope).catch((cause: unknown) => {
        // What a pod has is known well enough; that there is no such pod is not.
        throw known.some((view) => isNamed(view, call)) ? error : cause;
      });
      return pick(named(fresh, call));
    }
  }
}

function isNamed({ pod: { metadata } }: PodView, { parameters }: Call): boolean {
  const { namespace, pod, uid = metadata.uid } = parameters;
  return metadata.name === pod && metadata.namespace === namespace && metadata.uid === uid;
}

function named(views: PodView[], call: Call): PodView {
  const view = views.find((each) => isNamed(each, call));
  if (view) return view;
  const { pod = '' } = call.parameters;
  throw new HttpError(404, call.style === 'api' ? `pods "${pod}" not found` : 'pod does not exist');
}
