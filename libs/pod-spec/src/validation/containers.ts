import { error, type FieldPath, quote } from '../findings.js';
import { nearest } from '../nearest.js';
import type { Container, DraftPod } from '../types.js';
import {
  exactlyOne,
  type Findings,
  type PlacedContainer,
  placedContainers,
  unique,
  uniqueIn,
} from './common.js';
import { checkDivisor, checkResources } from './resources.js';

const PROBES = ['livenessProbe', 'readinessProbe', 'startupProbe'] as const;
const ENV_SOURCES = [
  'fieldRef',
  'resourceFieldRef',
  'configMapKeyRef',
  'secretKeyRef',
  'fileKeyRef',
];
const MAX_RESTART_RULES = 20;
/** Past this many volumes, a hint for each bad mount would take quadratic time. */
const MAX_VOLUMES_FOR_HINTS = 100;

export function* checkContainers(pod: DraftPod): Findings {
  const containers = placedContainers(pod);
  const volumes = new Set(pod.spec.volumes?.map(({ name }) => name));
  yield* unique(containers.map(({ container, path }) => [container.name, [...path, 'name']]));
  // Init containers run one by one, so each may use a port that another does.
  yield* unique(containers.filter(({ kind }) => kind === 'app').flatMap(hostPorts));
  for (const placed of containers) {
    const { container, kind, path } = placed;
    if (kind !== 'app') yield* unique(hostPorts(placed));
    yield* checkRestartRules(placed);
    for (const name of kind === 'init' ? [...PROBES, 'lifecycle'] : []) {
      if (name in container) {
        yield error(
          [...path, name],
          'can be set on an init container only with restartPolicy: Always',
        );
      }
    }
    yield* checkPorts(pod, container, [...path, 'ports']);
    yield* checkEnv(pod, container, path);
    yield* checkProbes(container, path);
    yield* checkHooks(pod, container, [...path, 'lifecycle']);
    yield* checkMounts(container, volumes, [...path, 'volumeMounts']);
    yield* checkResources(container, [...path, 'resources']);
  }
}

function* checkRestartRules({ container, kind, path }: PlacedContainer): Findings {
  const { restartPolicy, restartPolicyRules: rules } = container;
  if (!rules) return;
  const at = [...path, 'restartPolicyRules'];
  if (!restartPolicy) yield error(at, "needs the container's own restartPolicy beside it");
  if (kind === 'sidecar') yield error(at, 'cannot be set on a sidecar, which always restarts');
  if (rules.length > MAX_RESTART_RULES)
    yield error(at, `may have at most ${MAX_RESTART_RULES} entries`);
}

function hostPorts({ container, path }: PlacedContainer): [string | undefined, FieldPath][] {
  return (container.ports ?? []).map(({ hostIP = '', hostPort, protocol = '' }, index) => [
    hostPort === undefined ? undefined : `${hostIP}:${hostPort}/${protocol}`,
    [...path, 'ports', index, 'hostPort'],
  ]);
}

function* checkPorts(pod: DraftPod, { ports = [] }: Container, path: FieldPath): Findings {
  yield* uniqueIn(ports, 'name', path);
  for (const [index, { hostPort, containerPort }] of ports.entries()) {
    if (pod.spec.hostNetwork && hostPort !== containerPort) {
      yield error([...path, index, 'hostPort'], 'must equal containerPort with hostNetwork');
    }
  }
}

function* checkEnv(
  pod: DraftPod,
  { env = [], envFrom = [] }: Container,
  path: FieldPath,
): Findings {
  for (const [index, { value, valueFrom }] of env.entries()) {
    if (!valueFrom) continue;
    const at = [...path, 'env', index, 'valueFrom'];
    if (value !== undefined) yield error(at, 'cannot be set together with value');
    yield* exactlyOne(valueFrom, ENV_SOURCES, at);
    const { volumeName } = valueFrom.fileKeyRef ?? {};
    if (volumeName && !pod.spec.volumes?.find(({ name }) => name === volumeName)?.emptyDir) {
      yield error([...at, 'fileKeyRef', 'volumeName'], 'must name an emptyDir in spec.volumes');
    }
    if (valueFrom.resourceFieldRef)
      yield* checkDivisor(valueFrom.resourceFieldRef, [...at, 'resourceFieldRef']);
  }
  for (const [index, source] of envFrom.entries()) {
    yield* exactlyOne(source, ['configMapRef', 'secretRef'], [...path, 'envFrom', index]);
  }
}

function* checkProbes(container: Container, path: FieldPath): Findings {
  for (const name of PROBES) {
    const probe = container[name];
    if (!probe) continue;
    yield* exactlyOne(probe, ['exec', 'httpGet', 'tcpSocket', 'grpc'], [...path, name]);
    if (name !== 'readinessProbe' && probe.successThreshold !== 1) {
      yield error([...path, name, 'successThreshold'], 'must be 1');
    }
    if (name === 'readinessProbe' && probe.terminationGracePeriodSeconds !== undefined) {
      yield error(
        [...path, name, 'terminationGracePeriodSeconds'],
        'cannot be set: a readiness probe stops nothing',
      );
    }
  }
}

function* checkHooks(pod: DraftPod, { lifecycle }: Container, path: FieldPath): Findings {
  const grace = pod.spec.terminationGracePeriodSeconds ?? 0;
  if (lifecycle?.stopSignal && !pod.spec.os) {
    yield error([...path, 'stopSignal'], 'needs spec.os.name: linux');
  }
  for (const name of ['postStart', 'preStop'] as const) {
    const hook = lifecycle?.[name];
    if (!hook) continue;
    yield* exactlyOne(hook, ['exec', 'httpGet', 'sleep', 'tcpSocket'], [...path, name]);
    if (hook.sleep && hook.sleep.seconds > grace) {
      yield error(
        [...path, name, 'sleep', 'seconds'],
        `must be at most terminationGracePeriodSeconds, ${grace}`,
      );
    }
  }
}

function* checkMounts(container: Container, volumes: Set<string>, path: FieldPath): Findings {
  yield* uniqueIn(container.volumeMounts, 'mountPath', path);
  for (const [index, mount] of (container.volumeMounts ?? []).entries()) {
    const at = (name: string): FieldPath => [...path, index, name];
    const { mountPropagation = 'None', recursiveReadOnly = 'Disabled' } = mount;
    if (!volumes.has(mount.name)) {
      const near = volumes.size <= MAX_VOLUMES_FOR_HINTS && nearest(mount.name, volumes);
      const hint = near ? `; did you mean ${quote(near)}?` : '';
      yield error(at('name'), `spec.volumes has no ${quote(mount.name)}${hint}`);
    }
    if (mount.subPath && mount.subPathExpr)
      yield error(at('subPathExpr'), 'cannot be set together with subPath');
    if (mountPropagation === 'Bidirectional' && !container.securityContext?.privileged) {
      yield error(at('mountPropagation'), 'can be Bidirectional only in a privileged container');
    }
    if (recursiveReadOnly !== 'Disabled' && (!mount.readOnly || mountPropagation !== 'None')) {
      yield error(at('recursiveReadOnly'), 'needs readOnly: true, and no mountPropagation');
    }
  }
}
