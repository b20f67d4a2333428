import { isDeepStrictEqual } from 'node:util';
import { LABEL, runOf, unlessGone } from '@caulk/cri';
import {
  type Container,
  ContainerFilter,
  ContainerState,
  type ContainerStatus,
  type PodSandbox,
  PodSandboxFilter,
  PodSandboxState,
  type PodSandboxStatus,
} from '@caulk/proto/cri';
import { coalesced, NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import { sortPodIPs } from '../cri/network.js';
import { readTerminationMessage } from '../resources/termination-message.js';
import { LIST_TIMEOUT_MS, type ListedPod, statesOf } from '../runtime/listing.js';
import { addressesOf, describeContainer, describeSandbox, STATES } from './describe.js';
import { membersOf } from './members.js';
import { type Instance, spansRun } from './record.js';
import { remember, rememberSandbox } from './restarts.js';
import type { RunState } from './state.js';
import type { ContainerView, RunView, SandboxView } from './view.js';

/** containerd tells of an exit a moment before its CRI side shows it. */
const LOOKS_AFTER_EXIT_MS = [10, 20, 40, 80, 160, 320, 640, 1280];
/** A stop ends with a look of its own, which most often comes sooner than this. */
const PAUSE_IN_STOP_MS = 1_000;
const RECENT_MS = 1_000;

/** What a call has made or started: a sandbox, or a container in one. */
export interface Made {
  sandboxId: string;
  containerId?: string;
}

interface Seen {
  instance: Instance;
  logPath: string;
}

/** Keeps a run's state in step with the runtime. It looks only when it has been given cause. */
export class Observer {
  readonly #lookSoon = coalesced(() => this.#look());
  readonly #scope: Scope;
  readonly #state: RunState;
  readonly #stale = new Wakeup();
  readonly #exiting = new Set<string>();
  #seen = new Map<string, Seen>();
  /** Of all that the runtime has under the pod's UID, by ID. */
  #states = new Map<string, number>();
  /** What the next look must cover. */
  #unseen: Made | 'all' | undefined;
  #listedAt = -Infinity;
  #looksSinceExit = 0;
  #changes = 0;
  #changesSeen = 0;

  constructor(scope: Scope, state: RunState) {
    this.#scope = scope;
    this.#state = state;
  }

  get isCurrent(): boolean {
    return this.#changesSeen === this.#changes;
  }

  /** All was listed a moment ago, and no call has changed anything since. */
  get hasJustListed(): boolean {
    return this.isCurrent && this.#scope.clock.monotonic() - this.#listedAt < RECENT_MS;
  }

  /** The runtime may have something that no look so far has seen: `made`, or else anything. */
  invalidate(made?: Made): void {
    const unseen = this.#unseen ?? made;
    this.#unseen = made && isDeepStrictEqual(unseen, made) ? made : 'all';
    this.#changes++;
  }

  /** Resolves once a listing begun after the call has been taken in. */
  refresh(): Promise<void> {
    this.#unseen = 'all';
    return this.#lookSoon();
  }

  /** Compares what the shared poll saw under this pod's UID. */
  compare(listed: ListedPod | undefined): void {
    if (!isDeepStrictEqual(statesOf(listed), this.#states)) this.#stale.notify();
  }

  expectExit(id: string): void {
    if (!this.#mayRun(id)) return;
    this.#exiting.add(id);
    this.#looksSinceExit = 0;
    this.#stale.notify();
  }

  async follow(scope: Scope): Promise<never> {
    for (;;) {
      for (const id of this.#exiting) if (!this.#mayRun(id)) this.#exiting.delete(id);
      const pauseMs =
        this.#exiting.size > 0 ? LOOKS_AFTER_EXIT_MS[this.#looksSinceExit++] : undefined;
      if (pauseMs === undefined) this.#exiting.clear();
      await this.#stale.wait(scope, pauseMs ?? NO_DEADLINE);
      if (this.#state.record.phase.is === 'stopping') await scope.sleep(PAUSE_IN_STOP_MS);
      await this.relist(scope);
    }
  }

  /** `refresh`, until it works. */
  relist(scope: Scope, onFailure?: (error: unknown) => void): Promise<void> {
    this.#unseen = 'all';
    return this.catchUp(scope, onFailure);
  }

  /** Looks at what was invalidated, until that works. */
  catchUp(scope: Scope, onFailure?: (error: unknown) => void): Promise<void> {
    return retry(scope, { firstDelayMs: 50, maxDelayMs: 1_000, onFailure }, (attempt) =>
      attempt.wait(this.#lookSoon(), NO_DEADLINE),
    );
  }

  #mayRun(id: string): boolean {
    const { view, starting } = this.#state;
    return (
      starting === id ||
      view.containers.some((container) => container.id === id && container.state !== 'exited') ||
      view.sandboxes.some((sandbox) => sandbox.id === id && sandbox.ready)
    );
  }

  get #options(): { signal: AbortSignal; timeoutMs: number } {
    return { signal: this.#scope.signal, timeoutMs: LIST_TIMEOUT_MS };
  }

  async #look(): Promise<void> {
    const [changes, unseen = 'all'] = [this.#changes, this.#unseen];
    this.#unseen = undefined;
    try {
      const view = (unseen !== 'all' && (await this.#viewWith(unseen))) || (await this.#list());
      this.#changesSeen = changes;
      this.#state.view = view;
    } catch (error) {
      this.#unseen = 'all';
      throw error;
    }
    this.#record();
  }

  /** One call in place of a listing's three. Undefined unless it shows what a start should leave. */
  async #viewWith({ sandboxId, containerId }: Made): Promise<RunView | undefined> {
    const { view, context } = this.#state;
    if (containerId === undefined) {
      const status = await unlessGone(this.#sandboxStatus(sandboxId));
      if (status?.state !== PodSandboxState.SANDBOX_READY) return undefined;
      this.#states.set(sandboxId, status.state);
      const sandbox = describeSandbox(status, this.#podIPs(status));
      return { ...view, sandboxes: withNewest(sandbox, view.sandboxes) };
    }
    const { name: runtime } = await context.facts.version();
    const status = await this.#containerStatus(containerId);
    const instance = status && describeContainer(status, { runtime, sandboxId });
    if (!status || instance?.state !== 'running') return undefined;
    this.#states.set(containerId, status.state);
    this.#seen.set(containerId, { instance, logPath: status.logPath });
    const container = this.#containerView({ ...status, podSandboxId: sandboxId });
    return { ...view, containers: withNewest(container, view.containers) };
  }

  async #list(): Promise<RunView> {
    const { runtime, facts } = this.#state.context;
    const { pod } = this.#state.record;
    const beganAt = this.#scope.clock.monotonic();
    const labelSelector = { [LABEL.podUid]: pod.metadata.uid };
    const sandboxFilter = PodSandboxFilter.fromPartial({ labelSelector });
    const containerFilter = ContainerFilter.fromPartial({ labelSelector });
    const [{ items }, listed, { name: runtimeName }] = await Promise.all([
      runtime.call('listPodSandbox', { filter: sandboxFilter }, this.#options),
      runtime.call('listContainers', { filter: containerFilter }, this.#options),
      facts.version(),
    ]);
    const ownSandboxes = this.#own(items).sort(newestFirst);
    const ownContainers = listed.containers
      .filter(({ podSandboxId }) => ownSandboxes.some(({ id }) => id === podSandboxId))
      .sort(newestFirst);
    const [sandboxes, described] = await Promise.all([
      Promise.all(ownSandboxes.map((sandbox) => this.#describeSandbox(sandbox))),
      Promise.all(ownContainers.map((container) => this.#describe(container, runtimeName))),
    ]);
    this.#listedAt = beganAt;
    this.#states = statesOf({ sandboxes: items, containers: listed.containers });
    this.#seen = new Map(described.flatMap((each) => (each ? [[each.instance.id, each]] : [])));
    return { sandboxes, containers: ownContainers.map((each) => this.#containerView(each)) };
  }

  #containerView({
    id,
    podSandboxId,
    metadata,
  }: Pick<Container, 'id' | 'podSandboxId' | 'metadata'>): ContainerView {
    const seen = this.#seen.get(id);
    return {
      id,
      name: metadata?.name ?? '',
      sandboxId: podSandboxId,
      attempt: metadata?.attempt ?? 0,
      state: seen?.instance.state ?? 'unstarted',
      ...(seen && { logPath: seen.logPath }),
    };
  }

  #own(listed: PodSandbox[]): PodSandbox[] {
    const state = this.#state;
    const { record } = state;
    const { agentId } = state.context.service.config;
    // An agent that reached the root directory by another path had another ID.
    const earlierId =
      listed.find(({ id }) => id === record.sandbox?.id)?.labels[LABEL.agent] ?? agentId;
    const inherited = listed.filter(
      ({ labels }) => earlierId !== agentId && spansRun(record, runOf(earlierId, labels)),
    );
    const adoptedSandboxes = [
      ...new Set([...record.adoptedSandboxes, ...inherited.map(({ id }) => id)]),
    ];
    if (inherited.length > 0) state.update({ adoptedSandboxes });
    return listed.filter(
      ({ id, labels }) => spansRun(record, runOf(agentId, labels)) || adoptedSandboxes.includes(id),
    );
  }

  #record(): void {
    const state = this.#state;
    const { sandboxes, containers } = state.view;
    const slots = membersOf(state.record).map(({ kind, slot }) => {
      const named = containers.filter(({ name }) => name === slot.name);
      const seen = named.flatMap(({ id }) => this.#seen.get(id)?.instance ?? []);
      const remembered = remember(slot, kind, seen, this.#scope.clock.now());
      const { current } = remembered;
      if (current?.id === slot.current?.id) return remembered;
      state.waits.clear(slot.name);
      // So that an adopted pod does not drop out of its Services until its next probe.
      const known = state.record.startedBefore?.find(({ id }) => id === current?.id);
      if (!known || current?.state !== 'running') return remembered;
      return { ...remembered, started: true, ready: known.ready };
    });
    if (state.readySandbox) state.waits.clear();
    for (const id of state.stopped) {
      if (!sandboxes.some((each) => each.id === id)) state.stopped.delete(id);
    }
    state.update({ slots, sandbox: rememberSandbox(state.record.sandbox, sandboxes[0]) });
  }

  async #describeSandbox(sandbox: PodSandbox): Promise<SandboxView> {
    const { context, record } = this.#state;
    const known = record.sandbox?.id === sandbox.id ? record.sandbox.ips : [];
    const ready = sandbox.state === PodSandboxState.SANDBOX_READY;
    return describeSandbox(
      sandbox,
      !ready || known.length > 0 || record.pod.spec.hostNetwork
        ? sortPodIPs(known, context.node.nodeIPs)
        : this.#podIPs(await this.#sandboxStatus(sandbox.id)),
    );
  }

  #podIPs(status: PodSandboxStatus | undefined): string[] {
    const { context, pod } = this.#state;
    return pod.spec.hostNetwork ? [] : sortPodIPs(addressesOf(status), context.node.nodeIPs);
  }

  async #describe(listed: Container, runtime: string): Promise<Seen | undefined> {
    if (listed.state === ContainerState.CONTAINER_CREATED) return undefined;
    const known = this.#seen.get(listed.id);
    const state = known?.instance.state;
    if (known && (state === 'exited' || state === STATES[listed.state])) return known;
    const { context, pod } = this.#state;
    const status = await this.#containerStatus(listed.id);
    const instance =
      status && describeContainer(status, { runtime, sandboxId: listed.podSandboxId });
    if (!instance) return undefined;
    if (instance.state === 'exited')
      instance.message = await readTerminationMessage(context.service.env.disk, pod, status);
    return { instance, logPath: status.logPath };
  }

  async #sandboxStatus(podSandboxId: string): Promise<PodSandboxStatus | undefined> {
    const { runtime } = this.#state.context;
    const request = { podSandboxId, verbose: false };
    return (await runtime.call('podSandboxStatus', request, this.#options)).status;
  }

  async #containerStatus(containerId: string): Promise<ContainerStatus | undefined> {
    const { runtime } = this.#state.context;
    const request = { containerId, verbose: false };
    return (await unlessGone(runtime.call('containerStatus', request, this.#options)))?.status;
  }
}

function withNewest<T extends { id: string; attempt: number }>(newest: T, others: T[]): T[] {
  const all = [newest, ...others.filter(({ id }) => id !== newest.id)];
  return all.sort((a, b) => b.attempt - a.attempt);
}

/** By attempt, since the clock may have been set back between two of them. */
function newestFirst(a: PodSandbox | Container, b: PodSandbox | Container): number {
  return (
    (b.metadata?.attempt ?? 0) - (a.metadata?.attempt ?? 0) || Number(b.createdAt - a.createdAt)
  );
}
