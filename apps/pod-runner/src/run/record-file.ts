import { diskPatienceMs } from '@caulk/contracts';
import { messageOf, type Scope } from '@caulk/scope';
import type { StateFile } from '@caulk/state-file';
import { labelOf } from '../pod/identity.js';
import type { RunContext } from './context.js';
import { graceSecondsOf } from './phase.js';
import type { RunRecord } from './record.js';

/** A start changes the record several times in a row. Those writes are spared, and not awaited. */
const LAZY_SAVE_MS = 250;
const SAVE_RETRY_MS = 2_000;

/** Keeps a run's record on disk, where the disk allows. */
export class RecordFile {
  /** Why the record is not on disk, if the last try failed. */
  problem: string | undefined;
  readonly #scope: Scope;
  readonly #context: RunContext;
  readonly #file: StateFile<RunRecord>;
  readonly #read: () => RunRecord;
  #saved: RunRecord | undefined;
  #cancelSave: (() => void) | undefined;
  #erased = false;

  constructor(scope: Scope, context: RunContext, read: () => RunRecord, isStored: boolean) {
    this.#scope = scope;
    this.#context = context;
    this.#read = read;
    this.#file = context.store.fileOf(read().run);
    this.#saved = isStored ? read() : undefined;
    // So that readiness which has only just changed outlives a restart of the agent.
    scope.defer(() => this.#cancelSave && this.save().catch(() => undefined), 'record');
  }

  get isStored(): boolean {
    return this.#saved !== undefined;
  }

  saveSoon(delayMs = LAZY_SAVE_MS): void {
    this.#cancelSave ??= this.#scope.after(delayMs, () => this.save().catch(() => undefined));
  }

  /** Resolves once the record is on disk. */
  async save(): Promise<void> {
    const record = this.#read();
    this.#cancelSave?.();
    this.#cancelSave = undefined;
    if (this.#erased || record === this.#saved) return;
    try {
      await Promise.all([this.#context.store.count(), this.#file.write(record)]);
    } catch (error) {
      const problem = `the record of pod ${labelOf(record.pod)} could not be stored in ${this.#file.path} (${messageOf(error)}): free some disk space`;
      if (!this.problem) this.#context.service.log.error(problem);
      this.problem = problem;
      this.saveSoon(SAVE_RETRY_MS);
      throw new Error(problem, { cause: error });
    }
    const first = !this.#saved;
    this.#saved = record;
    this.problem = undefined;
    this.#context.store.noteStored(record.run);
    if (first) this.#context.onRunChange(record.run);
  }

  /** `save`, for a step that must go on if the disk is full or hangs. */
  async trySave(scope: Scope, graceSeconds = graceSecondsOf(this.#read().pod)): Promise<void> {
    await scope.wait(this.save(), diskPatienceMs(graceSeconds)).catch(() => scope.throwIfAborted());
  }

  async erase(): Promise<void> {
    this.#erased = true;
    await this.#context.store.count();
    await this.#file.remove();
  }
}
