import type { EventDefinition } from '@caulk/bus';
import { imagePulled, imagePulling, podWarning } from './cluster.js';
import { containerStarted, containerUnhealthy, podResized, podWaiting } from './pods.js';
import { containerStopping, preStopFailed } from './terminations.js';
import { volumeWarning } from './volumes.js';

/** What a Kubernetes Event says. */
export interface Said {
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
}

interface AboutSomePod {
  pod?: { uid: string; name: string; namespace: string };
  container?: string | undefined;
}

export interface Telling<Payload = AboutSomePod> {
  event: EventDefinition<Payload>;
  say(payload: Payload): Said[];
}

export const normal = (reason: string, message: string): Said => ({
  type: 'Normal',
  reason,
  message,
});
export const warning = (reason: string, message: string): Said => ({
  type: 'Warning',
  reason,
  message,
});

/** The kubelet's Event for a waiting reason, where it has another name. */
const WAITING_EVENTS = new Map([
  ['CrashLoopBackOff', 'BackOff'],
  ['ImagePullBackOff', 'BackOff'],
  ['ErrImagePull', 'Failed'],
  ['InvalidImageName', 'InspectFailed'],
  ['CreateContainerConfigError', 'Failed'],
  ['CreateContainerError', 'Failed'],
  ['RunContainerError', 'Failed'],
]);

const PROBES = { startup: 'Startup', liveness: 'Liveness', readiness: 'Readiness' };

function told<Payload extends AboutSomePod>(
  event: EventDefinition<Payload>,
  say: (payload: Payload) => Said[],
): Telling {
  return { event, say };
}

/** The lifecycle events of pods, as the Events that people know from the kubelet. */
export const kubeletEvents = (): Telling[] => [
  told(podWaiting, ({ reason, message }) => [
    warning(WAITING_EVENTS.get(reason) ?? reason, message),
  ]),
  told(podWarning, ({ reason, message }) => [warning(reason, message)]),
  told(podResized, () => [normal('ResizeCompleted', 'Pod resize completed')]),
  told(imagePulling, ({ image }) => [normal('Pulling', `Pulling image "${image}"`)]),
  told(imagePulled, ({ image, durationMs }) => [
    normal('Pulled', `Successfully pulled image "${image}" in ${durationMs / 1000}s`),
  ]),
  told(containerStarted, ({ container }) => [
    normal('Created', `Created container: ${container}`),
    normal('Started', `Started container ${container}`),
  ]),
  told(containerUnhealthy, ({ check, message }) => [
    check === 'postStart'
      ? warning('FailedPostStartHook', `PostStartHook failed: ${message}`)
      : warning('Unhealthy', `${PROBES[check]} probe failed: ${message}`),
  ]),
  told(containerStopping, ({ container, reason }) => [
    normal('Killing', `Stopping container ${container} (${reason})`),
  ]),
  told(preStopFailed, ({ message }) => [
    warning('FailedPreStopHook', `PreStopHook failed: ${message}`),
  ]),
  told(volumeWarning, ({ reason, message }) => [warning(reason, message)]),
];
