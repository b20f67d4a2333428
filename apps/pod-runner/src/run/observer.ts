import { resolve } from 'node:path';
import { LABEL, runOf, unlessGone } from '@caulk/cri';
import {
  type Container,
  ContainerFilter,
  ContainerState,
  type ContainerStatus,
  type PodSandbox,
  PodSandboxFilter,
  PodSandboxState,
} from '@caulk/proto/cri';
import { coalesced, NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import { ANNOTATION } from '../cri/labels.js';
import { sortPodIPs } from '../cri/network.js';
import { fromCriSignal } from '../cri/signals.js';
import { readTerminationMessage } from '../resources/termination-message.js';
import { fingerprintOf, LIST_TIMEOUT_MS } from '../runtime/listing.js';
import { membersOf } from './members.js';
import { type Instance, spansRun } from './record.js';
import { remember, rememberSandbox } from './restarts.js';
import type { RunState } from './state.js';
import type { ContainerView, SandboxView } from './view.js';

/** containerd tells of an exit a moment before its CRI side shows it. */
const LOOKS_AFTER_EXIT_MS = [10, 20, 40, 80, 160, 320, 640, 1280];

const STATES: Partial<Record<ContainerState, Instance['state']>> = {
  [ContainerState.CONTAINER_RUNNING]: 'running',
  [ContainerState.CONTAINER_EXITED]: 'exited',
};

/** Keeps a run's state in step with the runtime. It looks only when it has been given cause. */
export class Observer {
  /** Resolves once a look begun after the call has ended. */
  readonly refresh: () => Promise<void> = coalesced(() => this.#look());
  readonly #scope: Scope;
  readonly #state: RunState;
  readonly #stale = new Wakeup();
  readonly #exiting = new Set<string>();
  #instances = new Map<string, Instance>();
  #fingerprint = '';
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

  /** The runtime may have something that no look so far has seen. */
  invalidate(): void {
    this.#changes++;
  }

  /** Compares what the shared poll saw under this pod's UID. */
  compare(fingerprint: string): void {
    if (fingerprint !== this.#fingerprint) this.#stale.notify();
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
      await this.relist(scope);
    }
  }

  /** `refresh`, until it works. */
  relist(scope: Scope, onFailure?: (error: unknown) => void): Promise<void> {
    return retry(scope, { firstDelayMs: 50, maxDelayMs: 1_000, onFailure }, (attempt) =>
      attempt.wait(this.refresh(), NO_DEADLINE),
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
    const state = this.#state;
    const { runtime, facts } = state.context;
    const { pod } = state.record;
    const changes = this.#changes;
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
    this.#fingerprint = fingerprintOf(items, listed.containers);
    this.#instances = new Map(described.flatMap((each) => (each ? [[each.id, each]] : [])));
    const containers = ownContainers.map(({ id, podSandboxId, metadata }): ContainerView => ({
      id,
      name: metadata?.name ?? '',
      sandboxId: podSandboxId,
      attempt: metadata?.attempt ?? 0,
      state: this.#instances.get(id)?.state ?? 'unstarted',
    }));
    this.#changesSeen = changes;
    state.view = { sandboxes, containers };
    this.#record();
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
      const seen = named.flatMap(({ id }) => this.#instances.get(id) ?? []);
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

  async #describeSandbox({
    id,
    state,
    metadata,
    runtimeHandler,
    createdAt,
  }: PodSandbox): Promise<SandboxView> {
    const { context, record } = this.#state;
    const ready = state === PodSandboxState.SANDBOX_READY;
    const view = {
      id,
      ready,
      runtimeHandler,
      attempt: metadata?.attempt ?? 0,
      createdAt: Number(createdAt / 1_000_000n),
    };
    const known = record.sandbox?.id === id ? record.sandbox.ips : [];
    const withIPs = (ips: string[]): SandboxView => ({
      ...view,
      ips: sortPodIPs(ips, context.node.nodeIPs),
    });
    if (!ready || known.length > 0 || record.pod.spec.hostNetwork) return withIPs(known);
    const request = { podSandboxId: id, verbose: false };
    const { status } = await context.runtime.call('podSandboxStatus', request, this.#options);
    const { ip = '', additionalIps = [] } = status?.network ?? {};
    return withIPs([ip, ...additionalIps.map((each) => each.ip)].filter(Boolean));
  }

  /** Undefined for a container that has never had a process. */
  async #describe(listed: Container, runtimeName: string): Promise<Instance | undefined> {
    const { id, podSandboxId, metadata } = listed;
    if (listed.state === ContainerState.CONTAINER_CREATED) return undefined;
    const known = this.#instances.get(id);
    if (known && (known.state === 'exited' || known.state === STATES[listed.state])) return known;
    const { context, record } = this.#state;
    const request = { containerId: id, verbose: false };
    const reply = await unlessGone(context.runtime.call('containerStatus', request, this.#options));
    const status = reply?.status;
    if (!status) return undefined;
    // The agent went down in the middle of the start, which is no failure of the container's.
    if (status.startedAt === 0n && status.message.includes('context canceled')) return undefined;
    const state = STATES[status.state] ?? 'unknown';
    return {
      id,
      runtime: runtimeName,
      sandboxId: podSandboxId,
      attempt: metadata?.attempt ?? 0,
      state,
      startedAt: Number(status.startedAt / 1_000_000n),
      finishedAt: Number(status.finishedAt / 1_000_000n),
      exitCode: status.exitCode,
      reason: status.reason,
      message:
        state === 'exited'
          ? await readTerminationMessage(context.service.env.disk, record.pod, status)
          : '',
      image: status.image?.image ?? '',
      imageRef: status.imageRef,
      stopSignal: fromCriSignal(status.stopSignal),
      hash: listed.annotations[ANNOTATION.hash],
      ...securityOf(status),
    };
  }
}

/** containerd tells these since 2.0. */
function securityOf({ user, mounts }: ContainerStatus): Pick<Instance, 'user' | 'recursiveMounts'> {
  const { uid, gid, supplementalGroups = [] } = user?.linux ?? {};
  const recursiveMounts = mounts
    .filter(({ recursiveReadOnly }) => recursiveReadOnly)
    .map(({ containerPath }) => resolve(containerPath));
  return {
    ...(user?.linux && {
      user: {
        uid: Number(uid),
        gid: Number(gid),
        supplementalGroups: supplementalGroups.map(Number),
      },
    }),
    ...(recursiveMounts.length > 0 && { recursiveMounts }),
  };
}

/** By attempt, since the clock may have been set back between two of them. */
function newestFirst(a: PodSandbox | Container, b: PodSandbox | Container): number {
  return (
    (b.metadata?.attempt ?? 0) - (a.metadata?.attempt ?? 0) || Number(b.createdAt - a.createdAt)
  );
}
