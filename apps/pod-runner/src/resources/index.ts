import { RuntimeError } from '@caulk/cri';
import type { Pod } from '@caulk/pod-spec';
import type { ContainerConfig, PodSandboxConfig } from '@caulk/proto/cri';
import { KeyedQueue, messageOf, type Scope } from '@caulk/scope';
import { type ContainerRequest, type Contribution, toContainerConfig } from '../cri/container.js';
import { containerEnvironment } from '../cri/environment.js';
import { toSandboxConfig } from '../cri/sandbox.js';
import type { ContainerIdentity } from '../pod/identity.js';
import { Reader } from '../pod/objects.js';
import { readVariables } from '../pod/variables.js';
import { WaitingError } from '../pod/waiting.js';
import { cgroup } from './cgroups/index.js';
import { claims } from './claims.js';
import { cpuset } from './cpuset.js';
import { devices } from './devices.js';
import { directory } from './directory.js';
import { dns } from './dns.js';
import { hostsFile } from './hosts-file.js';
import { logs } from './logs/index.js';
import type { Holder, Kept, PodResource, PodRun, ResourceContext } from './resource.js';
import { terminationLog } from './termination-message.js';
import { userNamespace } from './user-namespace.js';
import { readFileKey } from './volumes/env-file.js';
import { volumes } from './volumes/index.js';

/** All that a pod holds, in the order in which it is prepared. It is released in reverse. */
const RESOURCES: ((context: ResourceContext) => PodResource)[] = [
  devices,
  cpuset,
  directory,
  userNamespace,
  claims,
  logs,
  cgroup,
  volumes,
  dns,
  hostsFile,
  terminationLog,
];

/** Takes each step of a pod's life through every resource, so that no path can forget one. */
export class PodResources {
  readonly #context: ResourceContext;
  readonly #all: PodResource[];
  readonly #byUid = new KeyedQueue<string>();

  constructor(context: ResourceContext) {
    this.#context = context;
    this.#all = RESOURCES.map((make) => make(context));
  }

  /** Stops at the first failure, which has the reason that the pod waits with. */
  prepare(owner: Scope, run: PodRun): Promise<void> {
    return this.#byUid.run(owner, run.pod.metadata.uid, async (scope) => {
      for (const resource of this.#all) {
        const { reason = 'FailedCreatePodSandBox' } = resource;
        await waitingAs(reason, scope, () => resource.prepare?.(scope, run));
      }
    });
  }

  update(owner: Scope, run: PodRun): Promise<void> {
    return this.#byUid.run(owner, run.pod.metadata.uid, async (scope) => {
      for (const resource of this.#all) await resource.update?.(scope, run);
    });
  }

  maintain(scope: Scope, run: PodRun): void {
    for (const resource of this.#all.filter((each) => 'maintain' in each)) {
      scope.task('resource', '', async (task) => resource.maintain?.(task, run));
    }
  }

  /** For `RunPodSandbox`, and again for `PullImage` and `CreateContainer`. It changes nothing. */
  sandboxConfig(scope: Scope, run: PodRun, attempt: number): Promise<PodSandboxConfig> {
    return waitingAs('FailedCreatePodSandBox', scope, async () => {
      const place = { attempt, logDirectory: '', cgroupParent: '' };
      for (const each of this.#all) Object.assign(place, await each.forSandbox?.(scope, run));
      return toSandboxConfig(this.#context.node, run, place);
    });
  }

  containerConfig(scope: Scope, run: PodRun, request: ContainerRequest): Promise<ContainerConfig> {
    const { node, objects, service } = this.#context;
    const { pod } = run;
    return waitingAs('CreateContainerConfigError', scope, async () => {
      const podIPs = pod.spec.hostNetwork ? node.nodeIPs : request.podIPs;
      const referenced = await readVariables(
        new Reader(objects, scope, pod),
        request.container,
        (selector) => readFileKey(scope, service, pod, selector),
      );
      const environment = containerEnvironment(node, pod, request.container, podIPs, referenced);
      const container = { ...request, podIPs, environment };
      const given: Contribution[] = [];
      for (const resource of this.#all) {
        given.push((await resource.forContainer?.(scope, run, container)) ?? {});
      }
      return toContainerConfig(node, run, container, environment, given);
    });
  }

  async releaseContainer(run: PodRun, container: ContainerIdentity): Promise<void> {
    for (const resource of this.#all.toReversed())
      await resource.releaseContainer?.(run, container);
  }

  /** `isNeeded` is asked in the pod's turn, so that nothing is prepared after its answer. */
  release(
    owner: Scope,
    uid: string,
    kept: Kept,
    isNeeded = (): boolean => false,
    pod?: Pod,
  ): Promise<void> {
    return this.#byUid.run(owner, uid, async (scope) => {
      if (isNeeded()) return;
      const failures: string[] = [];
      for (const resource of this.#all.toReversed()) {
        // The directory marks the pod as Caulk's, so it stays until all that came after it is gone.
        if (failures.length > 0 && resource === this.#all[RESOURCES.indexOf(directory)]) break;
        await resource.release(scope, uid, kept, pod).catch((error: unknown) => {
          scope.throwIfAborted();
          failures.push(messageOf(error));
        });
      }
      if (failures.length > 0) throw new Error(failures.join('; '));
    });
  }

  async holders(): Promise<Holder[]> {
    return (await Promise.all(this.#all.map((resource) => resource.holders()))).flat();
  }
}

/** Gives a failure the reason that the pod's status shows. The runtime's own are the caller's. */
async function waitingAs<T>(reason: string, scope: Scope, work: () => T | Promise<T>): Promise<T> {
  scope.throwIfAborted();
  try {
    return await work();
  } catch (error) {
    scope.throwIfAborted();
    if (error instanceof WaitingError || error instanceof RuntimeError) throw error;
    throw new WaitingError(reason, messageOf(error));
  }
}
