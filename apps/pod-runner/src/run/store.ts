import { join } from 'node:path';
import type { Env } from '@caulk/env';
import { type CorruptStateError, StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { RECORD_FORMAT, type RunRecord } from './record.js';

const RECORD_NAME = /^run-(\d+)\.json$/;
const COUNTER_FORMAT = { version: 1, parse: (data: unknown) => z.int().nonnegative().parse(data) };

/**
 * Gives out run numbers and keeps the records. A record proves that its number was given out,
 * so the counter is written only before a record goes, and a start costs one write.
 */
export class RunStore {
  readonly #env: Env;
  readonly #directory: string;
  readonly #counter: StateFile<number>;
  #counted = 0;
  #stored = 0;
  #given = 0;

  constructor(env: Env, directory: string) {
    this.#env = env;
    this.#directory = directory;
    this.#counter = new StateFile(this.#env, join(directory, 'highest-run.json'), COUNTER_FORMAT);
  }

  /** The highest number that a crash cannot make this store give out again. */
  get highest(): number {
    return this.#stored;
  }

  async open(onDamage: (error: CorruptStateError) => void): Promise<RunRecord[]> {
    const count = { lost: false };
    const counted = await this.#counter.readUnlessDamaged((error) => {
      count.lost = true;
      onDamage(error);
    });
    this.#counted = counted ?? 0;
    // With the count lost, the clock gives a number above any that can have been used.
    this.noteStored(count.lost ? Math.floor(this.#env.clock.now() / 1000) : this.#counted);
    const records: RunRecord[] = [];
    for (const { name } of await this.#env.disk.list(this.#directory)) {
      const run = Number(RECORD_NAME.exec(name)?.[1]);
      if (!run) continue;
      this.noteStored(run);
      const record = await this.fileOf(run).readUnlessDamaged(onDamage);
      if (record) records.push(record);
      else count.lost = true;
    }

    // If the disk is full, the next removal of a record tries again.
    if (count.lost) await this.#count().catch(() => undefined);
    return records.sort((a, b) => a.run - b.run);
  }

  nextNumber(): number {
    return ++this.#given;
  }

  /** The number is in a record, or in the label of a sandbox. */
  noteStored(run: number): void {
    this.#stored = Math.max(this.#stored, run);
    this.#given = Math.max(this.#given, run);
  }

  fileOf(run: number): StateFile<RunRecord> {
    return new StateFile(this.#env, join(this.#directory, `run-${run}.json`), RECORD_FORMAT);
  }

  async remove(run: number, file: StateFile<RunRecord>): Promise<void> {
    if (this.#counted < Math.min(run, this.#stored)) await this.#count();
    await file.remove();
  }

  async #count(): Promise<void> {
    const highest = this.#stored;
    await this.#counter.write(highest);
    this.#counted = Math.max(this.#counted, highest);
  }
}
