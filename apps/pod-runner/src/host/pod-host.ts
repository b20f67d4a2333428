import type { ContainerDevices } from '@caulk/contracts';
import type { Container, Pod } from '@caulk/pod-spec';
import type { ContainerConfig, ContainerStatus, PodSandboxConfig } from '@caulk/proto/cri';
import type { Scope } from '@caulk/scope';

/** One life of a pod on this node. */
export interface PodRun {
  pod: Pod;
  run: number;
}

/** A pulled image, and the user that it names: a number, a name, or neither. */
export interface ResolvedImage {
  ref: string;
  uid?: number | bigint | undefined;
  username: string;
}

export interface ContainerRequest {
  container: Container;
  restartCount: number;
  /** The sandbox's addresses. A host-network pod gets the node's, whatever this says. */
  podIPs: readonly string[];
  /** The sandbox's. Empty for the runtime's default. */
  runtimeHandler: string;
  image: ResolvedImage;
  devices?: ContainerDevices | undefined;
}

/** What the runtime's list and status calls both say of a container. */
export interface ContainerInstance {
  id: string;
  name: string;
  restartCount: number;
}

/**
 * Turns a pod into what the runtime gets, and keeps what the pod has on the node outside the
 * runtime: its cgroup, directories, volumes and log links. All of that outlives the process, so
 * it ends by `releasePod`, `removePod` or `sweep`, never because a scope closed.
 *
 * Every method is safe to repeat. Calls for one UID must not overlap, except that containers of
 * one pod may be configured at once. A failure that the user should see is a `WaitingError`.
 */
export interface PodHost {
  /** The node's addresses, primary first. Empty while it has none. */
  readonly nodeIPs: readonly string[];

  /** Throws unless this machine can honour the pod: a `Rejection`, where the kubelet would refuse it. */
  admitPod(scope: Scope, pod: Pod): Promise<void>;

  /** Makes an admitted pod's cgroup, directories and volumes. Call it before each `RunPodSandbox`. */
  preparePod(scope: Scope, podRun: PodRun): Promise<void>;

  /** Has the runtime's settings read again, as they may be why it has refused a sandbox. */
  forgetRuntime(): void;

  /**
   * Rewrites a scheduled pod's ConfigMap, Secret, token and downward API files whenever they are
   * out of date, until `scope` aborts. It may overlap `preparePod`, but must end before `releasePod`.
   */
  keepVolumesCurrent(scope: Scope, pod: Pod): Promise<void>;

  /** For `RunPodSandbox`, and again for `PullImage` and `CreateContainer`. It changes nothing. */
  sandboxConfig(podRun: PodRun, attempt: number): Promise<PodSandboxConfig>;

  /** Makes the container's subPaths, hosts file, message file and log directory, too. */
  containerConfig(
    scope: Scope,
    podRun: PodRun,
    request: ContainerRequest,
  ): Promise<ContainerConfig>;

  /** Links the container's log into the directory that log collectors read. */
  containerStarted(pod: Pod, container: ContainerInstance): Promise<void>;

  /**
   * The whole `message` of an exited container's status: the runtime's own, then the container's
   * message file or the tail of its log. It never rejects.
   */
  terminationMessage(pod: Pod, status: ContainerStatus): Promise<string>;

  /** Removes a dead container's logs, link and message file. Call it before `RemoveContainer`. */
  removeContainerFiles(pod: Pod, container: ContainerInstance): Promise<void>;

  /** The highest log number plus one, or 0: for when the runtime has lost its records. */
  nextRestartCount(pod: Pod, containerName: string): Promise<number>;

  /**
   * Once nothing of the pod runs: takes down its volumes and cgroup. Logs and messages stay,
   * and so do a static pod's emptyDirs on disk.
   */
  releasePod(scope: Scope, pod: Pod): Promise<void>;

  /** Removes all that is left. It must end before a later run of the same UID is prepared. */
  removePod(scope: Scope, pod: Pod): Promise<void>;

  /**
   * Removes what a crash left of this agent's pods, and never another agent's. `isKept` is asked
   * just before each removal, and a `preparePod` of that UID waits for the removal to end.
   */
  sweep(scope: Scope, isKept: (uid: string) => boolean): Promise<void>;
}
