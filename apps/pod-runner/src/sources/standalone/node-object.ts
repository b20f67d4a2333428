import { type ApiObject, KUBERNETES_VERSION } from '@caulk/contracts';
import {
  allocatable,
  ARCHITECTURE,
  type NodeAmounts,
  readMachineUsage,
  readNodeInfo,
} from '@caulk/node';
import { apiTime } from '@caulk/pod-spec';
import type { Reconciler } from '../../admission/reconciler.js';

const PRESSURES = ['MemoryPressure', 'DiskPressure', 'PIDPressure'];

/** The node as kubectl shows it. Its age is the machine's time since it booted. */
export function nodeObject({
  context,
  pressures,
  draining,
  runtimeVersion,
}: Reconciler): ApiObject & { spec: object; status: object } {
  const {
    service: { env, config },
    node,
    watch,
  } = context;
  const { nodeName: name } = config;
  const bootedAt = apiTime(readMachineUsage(env).startTime);
  const amounts = ({ milliCpu, memoryBytes, storageBytes }: NodeAmounts): object => ({
    cpu: `${milliCpu}m`,
    memory: `${memoryBytes / 1024n}Ki`,
    'ephemeral-storage': `${storageBytes / 1024n}Ki`,
    pods: String(config.maxPods),
    ...Object.fromEntries(
      Object.entries(context.deviceCounts()).map(([device, count]) => [device, String(count)]),
    ),
  });
  const obstacle =
    watch.failure ?? (runtimeVersion ? undefined : 'the container runtime has not answered yet');
  const times = { lastHeartbeatTime: apiTime(env.clock.now()), lastTransitionTime: bootedAt };
  const condition = (type: string, holds: boolean, message?: string): object => ({
    type,
    status: holds ? 'True' : 'False',
    message,
    ...times,
  });
  return {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: {
      name,
      // kubectl finds a Node's events by its name in place of a UID.
      uid: name,
      creationTimestamp: bootedAt,
      labels: {
        'kubernetes.io/hostname': name,
        'kubernetes.io/os': 'linux',
        'kubernetes.io/arch': ARCHITECTURE,
        ...config.nodeLabels,
      },
    },
    spec: draining ? { unschedulable: true } : {},
    status: {
      capacity: amounts(node.machine.capacity),
      allocatable: amounts(allocatable(config, node.machine)),
      conditions: [
        ...PRESSURES.map((type) =>
          condition(
            type,
            pressures.some((each) => each.type === type),
          ),
        ),
        condition('Ready', obstacle === undefined, obstacle),
      ],
      addresses: [
        ...node.nodeIPs.map((address) => ({ type: 'InternalIP', address })),
        { type: 'Hostname', address: name },
      ],
      nodeInfo: {
        ...readNodeInfo(env, config),
        kubeletVersion: KUBERNETES_VERSION.gitVersion,
        containerRuntimeVersion: runtimeVersion,
      },
    },
  };
}
