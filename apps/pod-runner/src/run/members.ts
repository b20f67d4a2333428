import { allContainers, type PodContainer } from '@caulk/pod-spec';
import type { RunRecord, Slot } from './record.js';

/** A container of the spec, with what is known of it. */
export type Member = PodContainer & { slot: Slot };

export function membersOf({ pod, slots }: Pick<RunRecord, 'pod' | 'slots'>): Member[] {
  return allContainers(pod).flatMap((member, index) => {
    const slot = slots[index];
    return slot ? [{ ...member, slot }] : [];
  });
}

/** The running container whose postStart hook has yet to end. All else waits for that. */
export function awaitingPostStart(record: RunRecord): Member | undefined {
  if (record.phase.is !== 'running' || record.postStartDue === undefined) return undefined;
  return membersOf(record).find(
    ({ slot: { current } }) => current?.state === 'running' && current.id === record.postStartDue,
  );
}
