import type { PodView } from '@caulk/contracts';
import { allContainers, apiTime, hasFinished, isScheduled } from '@caulk/pod-spec';
import { awaitingPostStart } from './members.js';
import { isRetired } from './phase.js';
import { podStatus } from './pod-status.js';
import type { RunState } from './state.js';

/** A run as `caulk pods`, kubectl and the API server see it. */
export function podViewOf(state: RunState): PodView {
  const { record, waits, context } = state;
  const { run, pod, origin, sandbox, phase } = record;
  const status = podStatus(record, {
    podWait: waits.pod,
    waits: waits.containers,
    hooking: awaitingPostStart(record)?.slot.name,
    resizeFailure: state.resizeFailure,
    nodeIPs: context.node.nodeIPs,
    longestBackoffMs: context.service.config.maxContainerRestartPeriodMs,
    deviceHealth: context.deviceHealth,
  });
  // Once the API server has a terminal phase, the pod's claims may be given to another pod.
  const mayHoldClaims = pod.spec.resourceClaims?.length && !hasFinished(pod);
  if (mayHoldClaims && phase.is === 'releasing' && !phase.rejection) {
    status.phase = record.slots.some(({ current }) => current) ? 'Running' : 'Pending';
  }
  const view = { run, pod: { ...pod, status }, sandboxId: sandbox?.id, origin };
  if (phase.is === 'running') {
    const own = allContainers(pod).map(({ container }) => waits.containers.get(container.name));
    const wait = waits.pod ?? own.find(Boolean);
    return { ...view, waiting: wait && { reason: wait.reason, message: wait.message } };
  }
  const { reason, deadline, graceSeconds } = phase.stop;
  if (isRetired(phase)) {
    const deletion = {
      deletionTimestamp: apiTime(deadline),
      deletionGracePeriodSeconds: graceSeconds,
    };
    view.pod.metadata = { ...pod.metadata, ...deletion };
  }
  // The API server keeps a deleted pod until its volumes have been released.
  const isOver =
    phase.is === 'releasing' ? !isScheduled(pod) : ['stopped', 'suspended'].includes(phase.is);
  const stopping = {
    reason,
    deadline: state.killerDeadline ?? deadline,
    waitingFor: state.waitingFor,
  };
  return isOver ? view : { ...view, stopping };
}
