import { diskPatienceMs, SLOW_DISK_MS, type TerminateRequest } from '@caulk/contracts';
import { bootTimeOf, clockStepMs, retimed } from '@caulk/env';
import { messageOf, type Scope, TimeoutError, Wakeup } from '@caulk/scope';
import type { Logger, Service } from '@caulk/service';
import type { StateFile } from '@caulk/state-file';
import { clamped, deadlineOf, type HookProgress, isLate, tightened } from './plan.js';
import type { TerminationRecord } from './record.js';

/** One termination's deadline and hooks: in memory, and on disk where the disk allows. */
export class Journal {
  readonly #scope: Scope;
  readonly #file: StateFile<TerminationRecord>;
  readonly #log: Logger;
  readonly #changed = new Wakeup();
  readonly #clockOffset: number;
  #record: TerminationRecord;
  #problem: string | undefined;
  #discarded = false;

  constructor(
    scope: Scope,
    file: StateFile<TerminationRecord>,
    record: TerminationRecord,
    { env, log }: Pick<Service, 'env' | 'log'>,
  ) {
    this.#scope = scope;
    this.#file = file;
    this.#log = log;
    const present = bootTimeOf(env);
    const { bootTime = present } = record.request;
    this.#clockOffset =
      scope.clock.now() - clockStepMs(bootTime, present) - scope.clock.monotonic();
    const past = (time: number): number => Math.min(time, this.now());
    const signals = Object.entries(record.signals).map(([id, at]) => [id, past(at)] as const);
    this.#record = {
      ...record,
      request: clamped({ ...record.request, bootTime }, this.now()),
      signals: Object.fromEntries(signals),
      toldAt: record.toldAt && past(record.toldAt),
    };
  }

  get request(): TerminateRequest {
    return this.#record.request;
  }

  get deadline(): number {
    return deadlineOf(this.request, this.#record.toldAt);
  }

  /** Why the record is not on disk, if it is not. */
  get problem(): string | undefined {
    return this.#problem;
  }

  /** The time of day, as if nobody had set the clock since the stop began. */
  now(): number {
    return this.#clockOffset + this.#scope.clock.monotonic();
  }

  hookOf(containerId: string): HookProgress | undefined {
    return this.#record.hooks[containerId];
  }

  signalOf(containerId: string): number | undefined {
    return this.#record.signals[containerId];
  }

  /** A pod that has heard nothing yet, and would now hear late, keeps its whole grace period. */
  postponeIfUntold(): void {
    if (!this.#record.untold || !isLate(this.request, this.now())) return;
    this.#record = { ...this.#record, toldAt: this.now() };
  }

  /** Call before the first hook or signal, so that no restart begins the grace period anew. */
  async noteTelling(): Promise<void> {
    this.postponeIfUntold();
    this.#record = { ...this.#record, untold: false };
    await this.save();
  }

  /** The runtime went away, or refused, just as the pod was to be told. */
  async noteUndelivered(): Promise<void> {
    const { hooks, signals, untold } = this.#record;
    if (untold === true || Object.keys({ ...hooks, ...signals }).length > 0) return;
    this.#record = { ...this.#record, untold: true };
    await this.save();
  }

  /** Waits for a moment that may move meanwhile. */
  async until(scope: Scope, time: () => number): Promise<void> {
    while (time() > this.now()) await this.#changed.wait(scope, time() - this.now());
  }

  async tighten(repeat: TerminateRequest): Promise<void> {
    const request = tightened(this.request, retimed(repeat, this.request.bootTime));
    if (request) this.#record = { ...this.#record, request };
    if (request || this.#problem) await this.save();
  }

  async noteHook(containerId: string, progress: HookProgress): Promise<void> {
    this.#record = { ...this.#record, hooks: { ...this.#record.hooks, [containerId]: progress } };
    await this.save();
  }

  async noteSignal(containerId: string, at: number): Promise<void> {
    this.#record = {
      ...this.#record,
      untold: false,
      signals: { ...this.#record.signals, [containerId]: at },
    };
    this.#changed.notify();
    await this.save();
  }

  /** A failure is reported, and the stop goes on without the disk. */
  async save(): Promise<void> {
    if (this.#discarded) return;
    await this.#onDisk(this.#file.write(this.#record), (error) => this.#noteSaved(error));
    this.#changed.notify();
  }

  /** A record that stays is harmless: the next start finds its target stopped, and removes it. */
  async discard(): Promise<void> {
    this.#discarded = true;
    await this.#onDisk(this.#file.remove(), (error) => {
      if (error) this.#log.warn(`could not remove ${this.#file.path}: ${messageOf(error)}`);
    });
  }

  #noteSaved(error?: unknown): void {
    if (!error) {
      this.#problem = undefined;
      return;
    }
    const { namespace, name } = this.request.pod;
    const mend = error instanceof TimeoutError ? 'see what slows the disk' : 'free some disk space';
    const problem = `the deadline of pod ${namespace}/${name} could not be stored in ${this.#file.path} (${messageOf(error)}): ${mend}. The stop goes on`;
    if (!this.#problem) this.#log.error(problem);
    this.#problem = problem;
  }

  /** A short grace period ends the wait early, which says nothing about the disk. */
  async #onDisk(change: Promise<void>, onOutcome: (error?: unknown) => void): Promise<void> {
    const scope = this.#scope;
    const judged = scope.wait(change, SLOW_DISK_MS, 'the disk').then(
      () => onOutcome(),
      (error: unknown) => scope.aborted || onOutcome(error),
    );
    await scope.wait(judged, diskPatienceMs(this.request.graceSeconds)).catch(() => undefined);
    scope.throwIfAborted();
  }
}
