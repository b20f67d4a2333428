import { isDeepStrictEqual } from 'node:util';
import type { AboutPod, ContainerDevices } from '@caulk/contracts';
import { bootTimeOf } from '@caulk/env';
import { isPinning } from '@caulk/node';
import type { Pod } from '@caulk/pod-spec';
import { type Clock, NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import { warnAbout } from '../pod/events.js';
import { identityOf } from '../pod/identity.js';
import type { PodRun } from '../resources/resource.js';
import { announceChanges } from './announce.js';
import type { RunContext } from './context.js';
import { finishedInits } from './members.js';
import { graceSecondsOf, type Stop, stopFrom } from './phase.js';
import { timedConditions } from './pod-status.js';
import type { RunRecord, Slot } from './record.js';
import { RecordFile } from './record-file.js';
import { widestOf } from './resize-plan.js';
import { type RunView, usableSandbox } from './view.js';
import { Waits } from './waits.js';

/** All that is known of one run. Its tasks talk to each other only through this. */
export class RunState implements PodRun {
  readonly context: RunContext;
  readonly file: RecordFile;
  readonly waits: Waits;
  /** Sandboxes that pod-killer has taken down. */
  readonly stopped = new Set<string>();
  /** The sandbox that no earlier life of this process can have told pod-killer to stop. */
  spared: string | undefined;
  /** What the runtime had at the last look. */
  view: RunView = { sandboxes: [], containers: [] };
  /** The ID of the container that is being started. */
  starting: string | undefined;
  /** While pod-killer has the pod's stop, its deadline there: a stop that it got late ends later. */
  killerDeadline: number | undefined;
  /** What a stop or a clean-up waits for. */
  waitingFor: string[] = [];
  /** What the pod runs without, though it asked for it, by the reason of its Event. */
  readonly shortfalls = new Map<string, string>();
  /** Why the resize that was admitted is not in force. */
  resizeFailure: string | undefined;
  readonly #clock: Clock;
  readonly #changed = new Wakeup();
  #record: RunRecord;

  constructor(scope: Scope, context: RunContext, record: RunRecord, isStored: boolean) {
    this.context = context;
    this.#clock = scope.clock;
    this.#record = { ...record, conditions: timedConditions(record, scope.clock.now()) };
    this.file = new RecordFile(scope, context, () => this.#record, isStored);
    this.waits = new Waits(scope, context.service, this.about, () => this.touch());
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
    return this.#record.slots.flatMap(({ name, current }) => {
      if (!current?.startedAt) return [];
      const { id, attempt, state, startedAt } = current;
      const logPath = this.view.containers.find((each) => each.id === id)?.logPath;
      return { id, name, attempt, state, startedAt, logPath };
    });
  }

  get widest(): Pod {
    return widestOf(this.#record);
  }

  get finishedInits(): string[] {
    return finishedInits(this.#record);
  }

  get pluginless(): string[] {
    return this.#record.pluginless ?? [];
  }

  get about(): AboutPod {
    return { run: this.#record.run, pod: identityOf(this.#record.pod) };
  }

  slot(name: string): Slot | undefined {
    return this.#record.slots.find((slot) => slot.name === name);
  }

  /** For a deadline that has just been set, so that no later step of the clock moves it. */
  dated(stop: Stop): Stop {
    return { ...stop, bootTime: bootTimeOf(this.context.service.env) };
  }

  /** A stop that begins now. */
  stopFor(reason: string, graceSeconds = graceSecondsOf(this.pod)): Stop {
    return this.dated(stopFrom(this.#clock.now(), reason, graceSeconds));
  }

  update(patch: Partial<RunRecord>): void {
    const before = this.#record;
    const record = { ...before, ...patch };
    record.conditions = timedConditions(record, this.#clock.now());
    if (isDeepStrictEqual(record, before)) {
      this.wake();
      return;
    }
    this.#record = record;
    this.file.saveSoon();
    this.touch();
    if (record.phase !== before.phase || this.#movesPins(before))
      this.context.onRunChange(record.run);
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
    this.context.onRunChange(this.run);
    await this.file.trySave(scope);
  }

  /** With no message, the pod no longer falls short in that way. */
  fallShort(reason: string, message: string | undefined): void {
    if (message === undefined) return void this.shortfalls.delete(reason);
    this.shortfalls.set(reason, message);
    warnAbout(this.context.service, this.pod, reason, message);
  }

  waitFor(what: string[]): void {
    this.waitingFor = what;
    this.context.onViewChange(this.run);
  }

  /** Call after changing anything here but the record. */
  touch(): void {
    this.wake();
    this.context.onViewChange(this.run);
  }

  wake(): void {
    this.#changed.notify();
  }

  async nextChange(scope: Scope, timeoutMs: number): Promise<void> {
    await this.#changed.wait(scope, timeoutMs);
  }

  async until(scope: Scope, condition: () => unknown): Promise<void> {
    while (!condition()) await this.#changed.wait(scope, NO_DEADLINE);
  }

  #movesPins(before: RunRecord): boolean {
    const basis = (record: RunRecord): string =>
      [record.sandbox?.up, ...finishedInits(record)].join();
    return isPinning(this.context.service.config) && basis(before) !== basis(this.#record);
  }
}
