import { CONFIG_ANNOTATION, type Pod, workloadOf } from '@caulk/pod-spec';
import { goesOn, isFinished, isRetired } from '../../../../run/phase.js';
import type { RunRecord } from '../../../../run/record.js';
import { asWanted, hasBegun } from '../../feed.js';
import { fresh, type Kept, type Owned } from './scene.js';

export function revisionIn({ metadata }: Pod): string {
  return metadata.annotations?.[CONFIG_ANNOTATION.template] ?? '';
}

/** The `keyOfObject` of the pod's workload. */
export function ownerKeyOf(pod: Pod): string | undefined {
  return workloadOf(pod)?.replace('/', ` ${pod.metadata.namespace}/`);
}

/** By UID: the run that stands for each pod now. */
export function runsByUid(records: readonly RunRecord[]): Map<string, RunRecord> {
  return new Map(
    records.filter(({ phase }) => !isRetired(phase)).map((each) => [each.pod.metadata.uid, each]),
  );
}

/** What the workloads wanted when the agent last ran. The runs' records have it, old revisions too. */
export function keptBefore(records: readonly RunRecord[]): Kept[] {
  return [...runsByUid(records).values()].flatMap(({ pod, phase }) => {
    if (!workloadOf(pod)) return [];
    const isOver = phase.is !== 'running' && !goesOn(phase) && !phase.eviction;
    return { pod: asWanted(pod), stop: isOver ? phase.stop.reason : undefined };
  });
}

export function readySinceOf({ phase, conditions, slots }: RunRecord): number | undefined {
  const ready = conditions.find(({ type }) => type === 'Ready');
  if (phase.is !== 'running' || !ready?.holds) return undefined;
  return Math.max(
    ready.since,
    ...slots.map(({ current, ready: counts }) => (counts ? (current?.startedAt ?? 0) : 0)),
  );
}

export function observe({ pod, stop }: Kept, record: RunRecord | undefined): Owned {
  const known = { ...fresh(pod, revisionIn(pod)), stop };
  if (!record) return known;
  const { phase, slots } = record;
  const instances = slots.flatMap(({ current }) => current ?? []);
  const hasEnded = isFinished(phase) && !goesOn(phase);
  return {
    ...known,
    hasRun: true,
    hasBegun: hasBegun(record),
    failures: instances.reduce(
      (sum, { attempt, state, exitCode }) =>
        sum + attempt + Number(state === 'exited' && exitCode !== 0),
      0,
    ),
    readySince: readySinceOf(record),
    end: hasEnded
      ? {
          at: phase.stop.deadline - phase.stop.graceSeconds * 1000,
          succeeded: phase.outcome === 'Succeeded',
        }
      : undefined,
  };
}
