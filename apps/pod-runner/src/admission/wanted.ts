import { type FeatureGates, fullName, priorityOf, withGates } from '@caulk/pod-spec';
import { isRetired, STOP_REASON } from '../run/phase.js';
import { type RunRecord, spansRun, type WantedPod } from '../run/record.js';

export interface Sources {
  /** In order of arrival. */
  wanted: readonly WantedPod[];
  /** The sources that have been read. */
  ready: ReadonlySet<string>;
}

export function keyOf({ source, pod, revision }: WantedPod): string {
  return `${source} ${pod.metadata.uid} ${revision}`;
}

/** The pod as the node's feature gates let it run. */
export function gated(wanted: WantedPod, gates: FeatureGates): WantedPod {
  const { pod, ignored, unsupported } = withGates(wanted.pod, gates);
  if (pod === wanted.pod) return wanted;
  return { ...wanted, pod, ignored, unsupported: [...(wanted.unsupported ?? []), ...unsupported] };
}

/** The runs that no source wants any more, each with the reason for its stop. */
export function retirements(
  records: readonly RunRecord[],
  { wanted, ready }: Sources,
  isStored: (run: number) => boolean,
): { run: number; reason: string }[] {
  const keys = new Set(wanted.map(keyOf));
  const names = new Set(wanted.map(({ pod }) => fullName(pod)));
  const resumed = records.filter(({ firstRun }) => firstRun !== undefined);
  return records.flatMap((record): { run: number; reason: string }[] => {
    const { run, phase, source, pod } = record;
    if (isRetired(phase)) return [];
    // Until the next run is on disk, only this record speaks for the pod's data.
    const resumes = (next: RunRecord): boolean =>
      next.run > run && keyOf(next) === keyOf(record) && spansRun(next, run) && isStored(next.run);
    // In any phase, as the disk may have missed the drain.
    if (resumed.some(resumes)) return [{ run, reason: STOP_REASON.drained }];
    if (!ready.has(source) || keys.has(keyOf(record))) return [];
    return [{ run, reason: names.has(fullName(pod)) ? STOP_REASON.replaced : STOP_REASON.removed }];
  });
}

/** The wanted pods that need a run, with the important ones first. */
export function waitersOf(
  records: readonly RunRecord[],
  { wanted }: Sources,
  draining: boolean,
): WantedPod[] {
  const serving = records.filter(
    ({ phase }) => !isRetired(phase) && (draining || phase.is !== 'suspended'),
  );
  const served = new Set(serving.map(keyOf));
  return wanted
    .filter((each) => !served.has(keyOf(each)) && each.stop === undefined)
    .sort((a, b) => priorityOf(b.pod) - priorityOf(a.pod));
}
