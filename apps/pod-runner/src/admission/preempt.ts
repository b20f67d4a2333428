import { sortedBy } from '@caulk/node';
import { type Pod, priorityOf, qosClass, type QosClass } from '@caulk/pod-spec';
import { isCritical } from '../pod/identity.js';
import { type Amounts, demandOf } from './usage.js';

interface Candidate {
  run: number;
  pod: Pod;
}

/** A static pod that names no priority has none to compare. */
function mayPreempt(pod: Pod, other: Pod): boolean {
  const hasPriority = (each: Pod): boolean =>
    each.spec.priority !== undefined || priorityOf(each) !== 0;
  return (
    !isCritical(other) ||
    (hasPriority(pod) && hasPriority(other) && priorityOf(other) < priorityOf(pod))
  );
}

/** What is still short once these pods have gone. */
function without(shortage: Amounts, gone: readonly Candidate[]): Amounts {
  const left = new Map(shortage);
  for (const { pod } of gone) {
    for (const [resource, amount] of demandOf(pod)) {
      const rest = (left.get(resource) ?? 0n) - amount;
      if (rest > 0n) left.set(resource, rest);
      else left.delete(resource);
    }
  }
  return left;
}

/** Takes the pod that comes nearest to what is short, the smallest of equals, until nothing is. */
function fewestOf(candidates: readonly Candidate[], shortage: Amounts): Candidate[] {
  if (shortage.size === 0) return [];
  const keyOf = (candidate: Candidate): number[] => {
    const left = without(shortage, [candidate]);
    const distance = [...shortage].reduce(
      (sum, [resource, amount]) => sum + (Number(left.get(resource) ?? 0n) / Number(amount)) ** 2,
      0,
    );
    const demand = demandOf(candidate.pod);
    return [distance, Number(demand.get('memory') ?? 0n), Number(demand.get('cpu') ?? 0n)];
  };
  const [best, ...others] = sortedBy(candidates, keyOf);
  return best ? [best, ...fewestOf(others, without(shortage, [best]))] : [];
}

/** The pods that must stop for a critical one, sparing the better classes. None if all would not do. */
export function victimsFor(pod: Pod, shortage: Amounts, running: readonly Candidate[]): number[] {
  const candidates = running.filter((other) => mayPreempt(pod, other.pod));
  if (without(shortage, candidates).size > 0) return [];
  const ofClass = (qos: QosClass): Candidate[] =>
    candidates.filter((each) => qosClass(each.pod) === qos);
  const [bestEffort, burstable] = [ofClass('BestEffort'), ofClass('Burstable')];
  const guaranteed = fewestOf(
    ofClass('Guaranteed'),
    without(shortage, [...bestEffort, ...burstable]),
  );
  const middle = fewestOf(burstable, without(shortage, [...bestEffort, ...guaranteed]));
  const least = fewestOf(bestEffort, without(shortage, [...middle, ...guaranteed]));
  return [...least, ...middle, ...guaranteed].map(({ run }) => run);
}
