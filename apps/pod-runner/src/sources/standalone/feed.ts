import { isDeepStrictEqual } from 'node:util';
import { fullName, type Pod, workloadOf } from '@caulk/pod-spec';
import type { Reconciler } from '../../admission/reconciler.js';
import { goesOn, isRetired } from '../../run/phase.js';
import { type RunRecord, SOURCE, type WantedPod } from '../../run/record.js';
import type { SourceState } from '../manifests/index.js';
import { Preflight } from './preflight.js';

export type Wanted = Omit<WantedPod, 'source'>;

/** Gives the reconciler the directory's pods. An edited one stays until its successor could start. */
export class Feed {
  readonly reconciler: Reconciler;
  readonly preflight: Preflight;
  /** Undefined until it has been looked at. */
  directory: SourceState | undefined;
  readonly #onChange: () => void;
  #published: { ready: boolean; pods: Wanted[] } | undefined;

  /** `onChange` is to bring about a `publish`. */
  constructor(reconciler: Reconciler, onChange: () => void) {
    this.reconciler = reconciler;
    this.preflight = new Preflight(reconciler, onChange);
    this.#onChange = onChange;
  }

  take(directory: SourceState): void {
    this.directory = directory;
    this.#onChange();
  }

  /** Those that are written as Pods. */
  plainPods(): Wanted[] {
    const records = this.reconciler.runs.records.filter(
      ({ source, pod, phase }) =>
        source === SOURCE.manifests && !workloadOf(pod) && !isRetired(phase),
    );
    const newest = new Map(records.map((record) => [fullName(record.pod), record]));
    return (this.directory?.pods ?? []).flatMap((next) => {
      const old = newest.get(fullName(next.pod));
      if (!old || old.revision === next.revision || !goesOn(old.phase) || !hasBegun(old))
        return next;
      const held = this.preflight.objectionTo(next.pod, next.revision);
      if (!held) return next;
      return [
        { pod: asWanted(old.pod), origin: old.origin, revision: old.revision },
        { ...next, held },
      ];
    });
  }

  /** Also ends the checks that nobody has asked about since the last call. */
  publish(pods: Wanted[], ready = this.directory?.ready ?? false): void {
    this.preflight.endUnasked();
    if (isDeepStrictEqual(this.#published, { ready, pods })) return;
    this.#published = { ready, pods };
    this.reconciler.setSource(SOURCE.manifests, ready, pods);
  }
}

export function hasBegun({ slots }: RunRecord): boolean {
  return slots.some(({ current }) => current !== undefined);
}

/** A run's pod, less what `kubectl debug` has added. */
export function asWanted(pod: Pod): Pod {
  const { ephemeralContainers, ...spec } = pod.spec;
  return ephemeralContainers ? { ...pod, spec } : pod;
}
