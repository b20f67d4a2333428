import type { ContainerDevices, PodLeak } from '@caulk/contracts';
import type { Runtime } from '@caulk/cri';
import type { Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { ContainerRequest, Contribution } from '../cri/container.js';
import type { Environment } from '../cri/environment.js';
import type { NumberedPod } from '../cri/labels.js';
import type { SandboxPlace } from '../cri/sandbox.js';
import type { ContainerIdentity } from '../pod/identity.js';
import type { NodeFacts } from '../pod/node-facts.js';
import type { Objects } from '../pod/objects.js';
import type { RuntimeFacts } from '../runtime/facts.js';

/** What all resources share. */
export interface ResourceContext {
  service: Service;
  node: NodeFacts;
  runtime: Runtime;
  facts: RuntimeFacts;
  objects: Objects;
}

/** One life of a pod on this node, as its resources see it. Each field is as it is now. */
export interface PodRun extends NumberedPod {
  /** Set while a sandbox is up, so that a `prepare` must disturb nothing. */
  readonly readySandbox: string | undefined;
  /** The newest container of each name, if it has had a process. */
  readonly containers: readonly (ContainerIdentity & {
    state: string;
    startedAt: number;
    logPath?: string | undefined;
  })[];
  /** The pod with the larger of each amount that is allocated or still in force. */
  readonly widest: Pod;
  /** The init containers that have done their work for this sandbox, and need nothing any more. */
  readonly finishedInits: readonly string[];
  /** Extended resources that the Node has without a plugin. */
  readonly pluginless: readonly string[];
  noteDevices(scope: Scope, given: ContainerDevices[]): Promise<void>;
  until(scope: Scope, condition: () => unknown): Promise<void>;
  /** Has each `until` look again. */
  wake(): void;
}

export interface NewContainer extends ContainerRequest {
  environment: Environment;
}

/** What a release leaves. Data ends only with its pod: a static one may run again. */
export type Kept = 'data and logs' | 'logs' | 'nothing';

export interface Holder {
  uid: string;
  /** Such as `mount`. */
  kind: PodLeak['kind'];
  path: string;
}

/**
 * One kind of thing that a pod has on the node. It outlives the process, so it ends by `release`
 * and never because a scope closed. Every method is safe to repeat.
 */
export interface PodResource {
  /** What the pod waits with if `prepare` fails. */
  readonly reason?: string;
  /** Called before each sandbox is made, and once for a pod that is found running. */
  prepare?(scope: Scope, run: PodRun): Promise<unknown>;
  forSandbox?(scope: Scope, run: PodRun): Promise<Partial<SandboxPlace>> | Partial<SandboxPlace>;
  forContainer?(scope: Scope, run: PodRun, container: NewContainer): Promise<Contribution>;
  /** The pod has been resized. */
  update?(scope: Scope, run: PodRun): Promise<void>;
  /** Keeps it current for as long as the pod runs. `scope` closes before any release. */
  maintain?(scope: Scope, run: PodRun): Promise<void>;
  releaseContainer?(run: PodRun, container: ContainerIdentity): Promise<void>;
  /** By UID, as an orphan has no spec. A spec tells what another service may still be preparing. */
  release(scope: Scope, uid: string, kept: Kept, pod?: Pod): Promise<void>;
  /** The pods that have one now, as the node shows it. */
  holders(): Promise<Holder[]>;
}

/** For a resource that leaves nothing outside the sandbox and the pod's directory. */
export const NOTHING_OF_ITS_OWN: Pick<PodResource, 'release' | 'holders'> = {
  release: () => Promise.resolve(),
  holders: () => Promise.resolve([]),
};
