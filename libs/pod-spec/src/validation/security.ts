import { isDeepStrictEqual } from 'node:util';
import { annotatedAppArmor, appArmorAnnotations } from '../defaults.js';
import { error, type FieldPath } from '../findings.js';
import type { Container, DraftPod } from '../types.js';
import { type Findings, placedContainers, uniqueIn } from './common.js';

type Context = NonNullable<Container['securityContext']>;

const IPC_SYSCTL = /^(kernel[./](shm|msg|sem$)|fs[./]mqueue[./])/;

export function* checkSecurity(pod: DraftPod): Findings {
  const { spec } = pod;
  const path = ['spec', 'securityContext'];
  yield* checkProfiles(spec.securityContext ?? {}, path);
  yield* uniqueIn(spec.securityContext?.sysctls, 'name', [...path, 'sysctls']);
  for (const [index, { name }] of (spec.securityContext?.sysctls ?? []).entries()) {
    const at = [...path, 'sysctls', index, 'name'];
    if (spec.hostNetwork && /^net[./]/.test(name))
      yield error(at, 'cannot be set with hostNetwork');
    if (spec.hostIPC && IPC_SYSCTL.test(name)) yield error(at, 'cannot be set with hostIPC');
  }
  if (spec.shareProcessNamespace && spec.hostPID) {
    yield error(['spec', 'shareProcessNamespace'], 'cannot be true with hostPID');
  }
  for (const name of ['hostNetwork', 'hostPID', 'hostIPC'] as const) {
    if (spec[name] && spec.hostUsers === false)
      yield error(['spec', name], 'cannot be true with hostUsers: false');
  }
  for (const { container, path } of placedContainers(pod)) {
    yield* checkContext(pod, container.securityContext ?? {}, [...path, 'securityContext']);
  }
  yield* checkAppArmorAnnotations(pod);
}

function* checkContext(pod: DraftPod, context: Context, path: FieldPath): Findings {
  yield* checkProfiles(context, path);
  if (context.allowPrivilegeEscalation === false) {
    const at = [...path, 'allowPrivilegeEscalation'];
    if (context.privileged) yield error(at, 'cannot be false in a privileged container');
    if (context.capabilities?.add?.includes('CAP_SYS_ADMIN')) {
      yield error(at, 'cannot be false when CAP_SYS_ADMIN is added');
    }
  }
  if (context.procMount === 'Unmasked' && pod.spec.hostUsers !== false) {
    yield error([...path, 'procMount'], 'can be Unmasked only with hostUsers: false');
  }
}

function* checkProfiles(
  context: Pick<Context, 'seccompProfile' | 'appArmorProfile'>,
  path: FieldPath,
): Findings {
  for (const name of ['seccompProfile', 'appArmorProfile'] as const) {
    const profile = context[name];
    if (!profile || (profile.type === 'Localhost') === (profile.localhostProfile !== undefined))
      continue;
    const problem = profile.type === 'Localhost' ? 'is required' : 'can be set only';
    yield error([...path, name, 'localhostProfile'], `${problem} when the type is Localhost`);
  }
}

function* checkAppArmorAnnotations(pod: DraftPod): Findings {
  const containers = new Map(
    placedContainers(pod).map(({ container }) => [container.name, container]),
  );
  for (const { key, container: name } of appArmorAnnotations(pod)) {
    const path = ['metadata', 'annotations', key];
    const container = containers.get(name);
    if (!container) {
      yield error(path, 'names no container of this pod');
    } else if (pod.metadata.annotations?.[key]) {
      const profile = annotatedAppArmor(pod, container);
      if (!profile) yield error(path, 'must be runtime/default, unconfined or localhost/PROFILE');
      else if (!isDeepStrictEqual(profile, container.securityContext?.appArmorProfile)) {
        yield error(path, "differs from the container's appArmorProfile");
      }
    }
  }
}
