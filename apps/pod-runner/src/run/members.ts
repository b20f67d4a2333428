import { type AnyContainerKind, everyContainer, type PodContainer } from '@caulk/pod-spec';
import type { RunRecord, Slot } from './record.js';
import { hasSucceeded } from './restarts.js';

/** A container of the spec, with what is known of it. */
export type Member = PodContainer<AnyContainerKind> & { slot: Slot };

/** In start order, and then the ephemeral ones. */
export function membersOf({ pod, slots }: Pick<RunRecord, 'pod' | 'slots'>): Member[] {
  return everyContainer(pod).flatMap((member) => {
    const slot = slots.find(({ name }) => name === member.container.name);
    return slot ? [{ ...member, slot }] : [];
  });
}

/** The init containers that have done their work for the sandbox that is up. */
export function finishedInits(record: RunRecord): string[] {
  const { sandbox } = record;
  return membersOf(record).flatMap(({ kind, slot: { name, current } }) =>
    kind === 'init' &&
    sandbox?.up &&
    current?.sandboxId === sandbox.id &&
    hasSucceeded(kind, current)
      ? name
      : [],
  );
}

/** Those of a pod's unsupported fields that keep a container of this kind from starting. */
export function obstaclesOf(
  unsupported: readonly string[] = [],
  kind?: AnyContainerKind,
): string[] {
  return unsupported.filter(
    (field) => kind === 'ephemeral' || !field.startsWith('spec.ephemeralContainers'),
  );
}

/** The running container whose postStart hook has yet to end. All else waits for that. */
export function awaitingPostStart(record: RunRecord): Member | undefined {
  if (record.phase.is !== 'running' || record.postStartDue === undefined) return undefined;
  return membersOf(record).find(
    ({ slot: { current } }) => current?.state === 'running' && current.id === record.postStartDue,
  );
}
