import {
  evictionThresholdMet,
  kubeletEvents,
  nodeConditionChanged,
  normal,
  podWaiting,
  volumeExpanded,
  warning,
} from '@caulk/contracts';
import { hasFinished } from '@caulk/pod-spec';
import type { Context } from '../context.js';
import type { NodeKeeper } from '../node/keeper.js';
import type { BoundPod, BoundPods } from '../pods/bound-pods.js';
import type { EventRecorder } from './recorder.js';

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

const UNSUPPORTED = 'Unsupported';

/** Turns lifecycle events into the Events that people know from the kubelet. */
export function reportLifecycle(
  { bus, config, scope }: Context,
  pods: BoundPods,
  node: NodeKeeper,
  recorder: EventRecorder,
): void {
  for (const telling of kubeletEvents()) {
    bus.subscribe(scope, telling.event, (payload) => {
      const { pod, container } = payload;
      for (const said of telling.say(payload)) {
        if (telling.event !== podWaiting || said.reason !== UNSUPPORTED)
          recorder.record({ pod, container, ...said });
      }
    });
  }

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
