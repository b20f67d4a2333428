import { isDeepStrictEqual } from 'node:util';
import {
  type AboutPod,
  type ContainerDevices,
  diskPatienceMs,
  type PodView,
} from '@caulk/contracts';
import { isScheduled, type Pod } from '@caulk/pod-spec';
import { messageOf, NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import type { StateFile } from '@caulk/state-file';
import { identityOf, labelOf } from '../pod/identity.js';
import type { PodRun } from '../resources/resource.js';
import { announceChanges } from './announce.js';
import { apiTime } from './container-status.js';
import type { RunContext } from './context.js';
import { awaitingPostStart, type RunView, usableSandbox } from './plan.js';
import { podStatus, timedConditions } from './pod-status.js';
import { graceSecondsOf, type RunRecord, type Slot } from './record.js';
import { Holds } from './waits.js';

/** A start changes the record several times in a row. Those writes are spared, and not awaited. */
const LAZY_SAVE_MS = 250;
const SAVE_RETRY_MS = 2_000;

/** All that is known of one run. Its tasks talk to each other only through this. */
export class RunState implements PodRun {
  readonly context: RunContext;
  readonly holds: Holds;
  /** Sandboxes that pod-killer has taken down. */
  readonly stopped = new Set<string>();
  /** What the runtime had at the last look. */
  view: RunView = { sandboxes: [], containers: [] };
  /** The ID of the container that is being started. */
  starting: string | undefined;
  /** While pod-killer has the pod's stop, its deadline there: a stop that it got late ends later. */
  killerDeadline: number | undefined;
  /** What the pod runs without, though it asked for it. */
  shortfall: string | undefined;
  /** Whether a finished run's volumes and cgroup have been taken down. */
  released = false;
  readonly #scope: Scope;
  readonly #file: StateFile<RunRecord>;
  readonly #changed = new Wakeup();
  #record: RunRecord;
  #saved: RunRecord | undefined;
  #waitingFor: string[] = [];
  #saveProblem: string | undefined;
  #cancelSave: (() => void) | undefined;
  #erased = false;

  constructor(scope: Scope, context: RunContext, record: RunRecord, isStored: boolean) {
    this.#scope = scope;
    this.context = context;
    this.#file = context.store.fileOf(record.run);
    this.#record = { ...record, conditions: timedConditions(record, this.#scope.clock.now()) };
    this.#saved = isStored ? this.#record : undefined;
    this.holds = new Holds(context.service, this.about, () => this.touch());
    // So that readiness which has only just changed outlives a restart of the agent.
    scope.defer(() => this.#cancelSave && this.save().catch(() => undefined), 'record');
  }

  get record(): RunRecord {
    return this.#record;
  }

  get run(): number {
    return this.#record.run;
  }

  get pod(): Pod {
    return this.#record.pod;
  }

  get readySandbox(): string | undefined {
    return usableSandbox(this.pod, this.view)?.id;
  }

  get containers(): PodRun['containers'] {
    return this.#record.slots.flatMap(({ name, current }) => (current ? { ...current, name } : []));
  }

  get pluginless(): string[] {
    return this.#record.pluginless ?? [];
  }

  get about(): AboutPod {
    return { run: this.#record.run, pod: identityOf(this.#record.pod) };
  }

  get isStored(): boolean {
    return this.#saved !== undefined;
  }

  get saveProblem(): string | undefined {
    return this.#saveProblem;
  }

  get podView(): PodView {
    const { node, service, deviceHealth } = this.context;
    const { run, pod, origin, sandbox, stop, outcome, retired } = this.#record;
    const status = podStatus(this.#record, {
      podHold: this.holds.pod,
      holds: this.holds.containers,
      hooking: awaitingPostStart(this.#record)?.slot.name,
      nodeIPs: node.nodeIPs,
      longestBackoffMs: service.config.maxContainerRestartPeriodMs,
      deviceHealth,
    });
    const deletion = retired &&
      stop && {
        deletionTimestamp: apiTime(stop.deadline),
        deletionGracePeriodSeconds: stop.graceSeconds,
      };
    const hold = stop ? undefined : (this.holds.pod ?? [...this.holds.containers.values()][0]);
    // The API server keeps a deleted pod until this ends.
    const holdsVolumes = isScheduled(pod) && !this.released;
    const stopping = stop && (!outcome || retired || holdsVolumes) ? stop : undefined;
    return {
      run,
      pod: { ...pod, metadata: { ...pod.metadata, ...deletion }, status },
      sandboxId: sandbox?.id,
      origin,
      waiting: hold && { reason: hold.reason, message: hold.message },
      stopping: stopping && {
        reason: stopping.reason,
        deadline: this.killerDeadline ?? stopping.deadline,
        waitingFor: this.#waitingFor,
      },
    };
  }

  slot(name: string): Slot | undefined {
    return this.#record.slots.find((slot) => slot.name === name);
  }

  update(patch: Partial<RunRecord>): void {
    const record = { ...this.#record, ...patch };
    record.conditions = timedConditions(record, this.#scope.clock.now());
    if (isDeepStrictEqual(record, this.#record)) {
      this.#changed.notify();
      return;
    }
    const before = this.#record;
    this.#record = record;
    this.#saveSoon(LAZY_SAVE_MS);
    this.touch();
    announceChanges(this.context.service, before, record);
  }

  updateSlot(name: string, patch: Partial<Slot>): void {
    const slots = this.#record.slots.map((slot) =>
      slot.name === name ? { ...slot, ...patch } : slot,
    );
    this.update({ slots });
  }

  async noteDevices(scope: Scope, given: ContainerDevices[]): Promise<void> {
    const before = this.#record;
    const slots = before.slots.map((slot) => ({
      ...slot,
      devices: given.find(({ name }) => name === slot.name)?.devices ?? [],
    }));
    this.update({ slots });
    if (this.#record === before) return;
    this.context.onRunChange();
    await this.trySave(scope);
  }

  /** Says what a stop or a clean-up waits for. */
  waitFor(what: string[]): void {
    if (isDeepStrictEqual(what, this.#waitingFor)) return;
    this.#waitingFor = what;
    this.context.onViewChange();
  }

  /** Call after changing anything here but the record. */
  touch(): void {
    this.#changed.notify();
    this.context.onViewChange();
  }

  async nextChange(scope: Scope, timeoutMs: number): Promise<void> {
    await this.#changed.wait(scope, timeoutMs);
  }

  async until(scope: Scope, holds: () => unknown): Promise<void> {
    while (!holds()) await this.#changed.wait(scope, NO_DEADLINE);
  }

  /** Resolves once the record is on disk. */
  async save(): Promise<void> {
    const record = this.#record;
    this.#cancelSave?.();
    this.#cancelSave = undefined;
    if (this.#erased || record === this.#saved) return;
    try {
      await this.#file.write(record);
    } catch (error) {
      const problem = `the record of pod ${labelOf(record.pod)} could not be stored in ${this.#file.path} (${messageOf(error)}): free some disk space`;
      if (!this.#saveProblem) this.context.service.log.error(problem);
      this.#saveProblem = problem;
      this.#saveSoon(SAVE_RETRY_MS);
      throw new Error(problem, { cause: error });
    }
    const first = !this.#saved;
    this.#saved = record;
    this.#saveProblem = undefined;
    this.context.store.noteStored(record.run);
    if (first) this.context.onRunChange();
  }

  /** `save`, for a step that must go on if the disk is full or hangs. */
  async trySave(scope: Scope, graceSeconds = graceSecondsOf(this.#record.pod)): Promise<void> {
    await scope.wait(this.save(), diskPatienceMs(graceSeconds)).catch(() => scope.throwIfAborted());
  }

  async erase(): Promise<void> {
    this.#erased = true;
    await this.context.store.remove(this.#record.run, this.#file);
  }

  #saveSoon(delayMs: number): void {
    this.#cancelSave ??= this.#scope.after(delayMs, () => this.save().catch(() => undefined));
  }
}
