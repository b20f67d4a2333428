import { join } from 'node:path';
import {
  allContainers,
  annotatedAppArmor,
  type Container,
  everyContainer,
  type Pod,
} from '@caulk/pod-spec';
import {
  type IDMapping,
  LinuxContainerSecurityContext,
  LinuxSandboxSecurityContext,
  NamespaceMode,
  NamespaceOption,
  type SecurityProfile,
  SecurityProfile_ProfileType as ProfileType,
  SupplementalGroupsPolicy,
} from '@caulk/proto/cri';
import type { NodeFacts } from '../pod/node-facts.js';

const MASKED_PATHS = [
  '/proc/asound',
  '/proc/acpi',
  '/proc/interrupts',
  '/proc/kcore',
  '/proc/keys',
  '/proc/latency_stats',
  '/proc/timer_list',
  '/proc/timer_stats',
  '/proc/sched_debug',
  '/proc/scsi',
  '/sys/firmware',
  '/sys/devices/virtual/powercap',
];
const READONLY_PATHS = ['/proc/bus', '/proc/fs', '/proc/irq', '/proc/sys', '/proc/sysrq-trigger'];

/** A pulled image, and the user that it names: a number, a name, or neither. */
export interface ResolvedImage {
  ref: string;
  uid?: number | bigint | undefined;
  username: string;
}

interface Profile {
  type: string;
  localhostProfile?: string | undefined;
}

function int64(value: number | bigint | undefined): { value: bigint } | undefined {
  return value === undefined ? undefined : { value: BigInt(value) };
}

/** What the pod's resources add to its security context. */
export interface Identities {
  /** Those of its volumes. */
  groups?: number[] | undefined;
  /** The node's IDs that its user namespace has. */
  idMapping?: IDMapping | undefined;
}

/** `targetId` is the container whose processes an ephemeral one is to see. */
function namespaceOptions(
  { spec }: Pod,
  { idMapping }: Identities,
  targetId?: string,
): NamespaceOption {
  const ownPid = spec.shareProcessNamespace ? NamespaceMode.POD : NamespaceMode.CONTAINER;
  return NamespaceOption.fromPartial({
    network: spec.hostNetwork ? NamespaceMode.NODE : NamespaceMode.POD,
    ipc: spec.hostIPC ? NamespaceMode.NODE : NamespaceMode.POD,
    pid: spec.hostPID ? NamespaceMode.NODE : ownPid,
    ...(targetId && { pid: NamespaceMode.TARGET, targetId }),
    usernsOptions: idMapping
      ? { mode: NamespaceMode.POD, uids: [idMapping], gids: [idMapping] }
      : { mode: NamespaceMode.NODE },
  });
}

function groups(
  { spec }: Pod,
  { groups: ofVolumes = [] }: Identities,
): {
  supplementalGroups: bigint[];
  supplementalGroupsPolicy: SupplementalGroupsPolicy;
} {
  const { fsGroup, supplementalGroups = [], supplementalGroupsPolicy } = spec.securityContext ?? {};
  return {
    supplementalGroups: [
      ...(fsGroup === undefined ? [] : [fsGroup]),
      ...supplementalGroups,
      ...ofVolumes.filter((gid) => !supplementalGroups.includes(gid)),
    ].map(BigInt),
    supplementalGroupsPolicy:
      supplementalGroupsPolicy === 'Strict'
        ? SupplementalGroupsPolicy.Strict
        : SupplementalGroupsPolicy.Merge,
  };
}

function toCri({ type, localhostProfile = '' }: Profile, directory = ''): SecurityProfile {
  if (type === 'Localhost') {
    const localhostRef = directory ? join(directory, localhostProfile) : localhostProfile;
    return { profileType: ProfileType.Localhost, localhostRef };
  }
  const profileType = type === 'Unconfined' ? ProfileType.Unconfined : ProfileType.RuntimeDefault;
  return { profileType, localhostRef: '' };
}

/** The container's field, then the older annotation, then the pod's field. */
export function appArmorProfile(pod: Pod, container: Container): Profile | undefined {
  return (
    container.securityContext?.appArmorProfile ??
    annotatedAppArmor(pod, container) ??
    pod.spec.securityContext?.appArmorProfile
  );
}

/** The older form, which is all that some runtimes read. */
function appArmorName({ type, localhostProfile = '' }: Profile): string {
  if (type === 'Localhost') return `localhost/${localhostProfile}`;
  return type === 'Unconfined' ? 'unconfined' : 'runtime/default';
}

export function sandboxSecurity(
  pod: Pod,
  identities: Identities = {},
): LinuxSandboxSecurityContext {
  const { runAsUser, runAsGroup, seLinuxOptions } = pod.spec.securityContext ?? {};
  return LinuxSandboxSecurityContext.fromPartial({
    namespaceOptions: namespaceOptions(pod, identities),
    privileged: everyContainer(pod).some(({ container }) => container.securityContext?.privileged),
    seccomp: { profileType: ProfileType.RuntimeDefault },
    runAsUser: int64(runAsUser),
    // containerd refuses a group without a user, and the sandbox's process needs neither.
    runAsGroup: runAsUser === undefined ? undefined : int64(runAsGroup),
    selinuxOptions: seLinuxOptions,
    ...groups(pod, identities),
  });
}

/** The messages are the kubelet's, since people search for them. */
function checkNonRoot(
  pod: Pod,
  container: Container,
  runAsUser: number | undefined,
  image: ResolvedImage,
): void {
  const { name, namespace, uid } = pod.metadata;
  const where = `(pod: "${name}_${namespace}(${uid})", container: ${container.name})`;
  if (runAsUser === 0) throw new Error(`container's runAsUser breaks non-root policy ${where}`);
  if (runAsUser !== undefined) return;
  if (image.uid === undefined && image.username) {
    throw new Error(
      `container has runAsNonRoot and image has non-numeric user (${image.username}), cannot verify user is non-root ${where}`,
    );
  }
  if (!image.uid) throw new Error(`container has runAsNonRoot and image will run as root ${where}`);
}

export function containerSecurity(
  { config, machine }: NodeFacts,
  pod: Pod,
  container: Container,
  image: ResolvedImage,
  identities: Identities = {},
  targetId?: string,
): LinuxContainerSecurityContext {
  const own = container.securityContext ?? {};
  const effective = { ...pod.spec.securityContext, ...own };
  if (effective.runAsNonRoot) checkNonRoot(pod, container, effective.runAsUser, image);
  const uid = effective.runAsUser ?? image.uid ?? (image.username ? undefined : 0);
  const seccomp = effective.seccompProfile ?? {
    type: config.seccompDefault ? 'RuntimeDefault' : 'Unconfined',
  };
  const appArmor = appArmorProfile(pod, container);
  const masked = own.procMount !== 'Unmasked';
  return LinuxContainerSecurityContext.fromPartial({
    namespaceOptions: namespaceOptions(pod, identities, targetId),
    privileged: own.privileged,
    capabilities: own.capabilities && {
      addCapabilities: own.capabilities.add,
      dropCapabilities: own.capabilities.drop,
    },
    runAsUser: int64(uid),
    runAsUsername: uid === undefined ? image.username : '',
    runAsGroup: int64(effective.runAsGroup),
    readonlyRootfs: own.readOnlyRootFilesystem,
    noNewPrivs: own.allowPrivilegeEscalation === false,
    seccomp: toCri(seccomp, join(config.rootDir, 'seccomp')),
    apparmor: appArmor && toCri(appArmor),
    apparmorProfile: appArmor && appArmorName(appArmor),
    selinuxOptions: effective.seLinuxOptions,
    maskedPaths: masked ? [...MASKED_PATHS, ...machine.thermalThrottlePaths] : [],
    readonlyPaths: masked ? READONLY_PATHS : [],
    ...groups(pod, identities),
  });
}

/** A pod that names one of these asks to be left unconfined, which needs no SELinux. */
const UNCONFINED_SELINUX_TYPES = new Set(['spc_t', 'unconfined_t']);

/** Whether the pod asks for an SELinux label that this machine cannot give. It runs without. */
export function lacksSeLinux({ machine }: NodeFacts, pod: Pod): boolean {
  return allContainers(pod).some(({ container }) => {
    const { privileged, seLinuxOptions = pod.spec.securityContext?.seLinuxOptions ?? {} } =
      container.securityContext ?? {};
    const confined =
      Object.values(seLinuxOptions).some(Boolean) &&
      !UNCONFINED_SELINUX_TYPES.has(seLinuxOptions.type ?? '');
    return confined && !privileged && !machine.seLinux;
  });
}
