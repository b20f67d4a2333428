import { OVERDUE_MS, type PodView } from '@caulk/contracts';
import { containerStatusesOf, isScheduled, workloadOf } from '@caulk/pod-spec';
import { labelOf } from '../pod/identity.js';
import { STOP_REASON } from './phase.js';
import type { RunState } from './state.js';
import { RUNTIME_NOT_READY } from './waits.js';

/** Each is either in good order, or a problem of the node's that is reported once. */
const NOT_THE_PODS = new Set(['WaitingForPredecessor', STOP_REASON.drained, RUNTIME_NOT_READY]);

/** Why a pod that should be running is not. */
export function startProblems({ pod, waiting, stopping }: PodView): string[] {
  if (stopping) return [];
  const subject = `pod ${labelOf(pod)}`;
  const seeLogs = (container: string, flags = ''): string =>
    `see \`kubectl logs${flags} -n ${pod.metadata.namespace} ${pod.metadata.name} -c ${container}\``;
  const problems = containerStatusesOf(pod).flatMap(({ name, state, lastState }) => {
    if (state?.waiting?.reason !== 'CrashLoopBackOff') return [];
    const { reason = 'Error', exitCode = 0 } = lastState?.terminated ?? {};
    return `${subject} is in a crash loop: container ${name} ended with code ${exitCode} (${reason}): ${seeLogs(name, ' --previous')}`;
  });
  if (waiting && !NOT_THE_PODS.has(waiting.reason)) {
    problems.push(`${subject} waits (${waiting.reason}): ${waiting.message}`);
  }
  // A pod that has failed is its controller's business, if it has one.
  const isAlone = !isScheduled(pod) && !workloadOf(pod);
  if (pod.status?.phase === 'Failed' && pod.status.reason !== 'Terminated' && isAlone) {
    const { reason, message = '' } = pod.status;
    problems.push(
      reason === STOP_REASON.evicted
        ? `${subject} was evicted, and starts again with no data after a back-off: ${message.trim()}`
        : `${subject} has failed: see \`caulk describe ${labelOf(pod)}\``,
    );
  }
  return problems;
}

export function runProblems(state: RunState, now: number): string[] {
  const { pod, phase } = state.record;
  if (phase.is === 'running')
    return [...state.shortfalls.values()].map((each) => `pod ${labelOf(pod)}: ${each}`);
  // pod-killer reports the stops that it has.
  if (phase.is !== 'stopping' || state.killerDeadline !== undefined) return [];
  if (now <= phase.stop.deadline + OVERDUE_MS) return [];
  return [`pod ${labelOf(pod)} is past its deadline and waits for ${state.waitingFor.join(', ')}`];
}
