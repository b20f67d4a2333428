import type { EventDefinition } from '@caulk/bus';
import {
  containerStarted,
  containerStopping,
  containerUnhealthy,
  evictionThresholdMet,
  imagePulled,
  imagePulling,
  nodeConditionChanged,
  podResized,
  podWaiting,
  podWarning,
  preStopFailed,
  volumeExpanded,
  volumeWarning,
} from '@caulk/contracts';
import { hasFinished } from '@caulk/pod-spec';
import type { Context } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import type { BoundPod, BoundPods } from '../pods/bound-pods.js';
import type { EventRecorder, Occurrence } from './recorder.js';

type Said = Pick<Occurrence, 'type' | 'reason' | 'message'>;

const normal = (reason: string, message: string): Said => ({ type: 'Normal', reason, message });
const warning = (reason: string, message: string): Said => ({ type: 'Warning', reason, message });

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

const NODE_EVENTS = new Map([
  ['Ready True', 'NodeReady'],
  ['Ready False', 'NodeNotReady'],
  ['MemoryPressure True', 'NodeHasInsufficientMemory'],
  ['MemoryPressure False', 'NodeHasSufficientMemory'],
  ['DiskPressure True', 'NodeHasDiskPressure'],
  ['DiskPressure False', 'NodeHasNoDiskPressure'],
  ['PIDPressure True', 'NodeHasInsufficientPID'],
  ['PIDPressure False', 'NodeHasSufficientPID'],
]);

const PROBES = { startup: 'Startup', liveness: 'Liveness', readiness: 'Readiness' };
const UNSUPPORTED = 'Unsupported';

/** Turns lifecycle events into the Events that people know from the kubelet. */
export function reportLifecycle(
  { bus, config, scope }: Context,
  pods: BoundPods,
  node: NodeKeeper,
  recorder: EventRecorder,
): void {
  const report = <Payload extends Pick<Occurrence, 'pod' | 'container'>>(
    event: EventDefinition<Payload>,
    say: (payload: Payload) => Said[],
  ): void => {
    bus.subscribe(scope, event, (payload) => {
      const { pod, container } = payload;
      for (const said of say(payload)) recorder.record({ pod, container, ...said });
    });
  };

  report(podWaiting, ({ reason, message }) =>
    reason === UNSUPPORTED ? [] : [warning(WAITING_EVENTS.get(reason) ?? reason, message)],
  );
  report(podWarning, ({ reason, message }) => [warning(reason, message)]);
  report(podResized, () => [normal('ResizeCompleted', 'Pod resize completed')]);
  report(imagePulling, ({ image }) => [normal('Pulling', `Pulling image "${image}"`)]);
  report(imagePulled, ({ image, durationMs }) => [
    normal('Pulled', `Successfully pulled image "${image}" in ${durationMs / 1000}s`),
  ]);
  report(containerStarted, ({ container }) => [
    normal('Created', `Created container: ${container}`),
    normal('Started', `Started container ${container}`),
  ]);
  report(containerUnhealthy, ({ check, message }) => [
    check === 'postStart'
      ? warning('FailedPostStartHook', `PostStartHook failed: ${message}`)
      : warning('Unhealthy', `${PROBES[check]} probe failed: ${message}`),
  ]);
  report(containerStopping, ({ container, reason }) => [
    normal('Killing', `Stopping container ${container} (${reason})`),
  ]);
  report(preStopFailed, ({ message }) => [
    warning('FailedPreStopHook', `PreStopHook failed: ${message}`),
  ]);
  report(volumeWarning, ({ reason, message }) => [warning(reason, message)]);

  bus.subscribe(scope, volumeExpanded, ({ pod, claim, volume }) => {
    const said = normal(
      'FileSystemResizeSuccessful',
      `MountVolume.NodeExpandVolume succeeded for volume "${volume}" ${config.nodeName}`,
    );
    recorder.record({ pod, ...said });
    recorder.record({ claim, ...said });
  });

  bus.subscribe(scope, evictionThresholdMet, ({ resource }) => {
    recorder.record(warning('EvictionThresholdMet', `Attempting to reclaim ${resource}`));
  });

  bus.subscribe(scope, nodeConditionChanged, ({ type, status, message }) => {
    const reason = NODE_EVENTS.get(`${type} ${status}`);
    if (reason) recorder.record(normal(reason, message));
  });

  scope.on(node, 'rebooted', (bootId: string) => {
    recorder.record(
      warning('Rebooted', `Node ${config.nodeName} has been rebooted, boot id: ${bootId}`),
    );
  });

  // Said here, as a pod that is already running can gain such a field, in an ephemeral container.
  scope.on(pods, 'scheduled', ({ pod, scheduled }: BoundPod) => {
    const { uid, name, namespace, deletionTimestamp } = pod.metadata;
    if (deletionTimestamp || hasFinished(pod)) return;
    for (const message of scheduled ? [...scheduled.unsupported, ...scheduled.ignored] : []) {
      recorder.record({ pod: { uid, name, namespace }, ...warning(UNSUPPORTED, message) });
    }
  });
}
