import { join } from 'node:path';
import type { Env } from '@caulk/env';
import { coalesced } from '@caulk/scope';
import { type CorruptStateError, StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { RECORD_FORMAT, type RunRecord } from './record.js';

const RECORD_NAME = /^run-(\d+)\.json$/;
const COUNTER_NAME = /^highest-run\.(\d+)$/;
/** Format 2 is the name alone. Format 1 had the count inside `highest-run.json`. */
const COUNTER_FORMAT = { version: 1, parse: (data: unknown) => z.int().nonnegative().parse(data) };

/**
 * Gives out run numbers and keeps the records. The count is in a file's name, so that it can rise
 * on a full disk. It rises along with a record's write or removal, and shares their sync.
 */
export class RunStore {
  /** Resolves once the counter has every number that was given out. */
  readonly count: () => Promise<void> = coalesced(() => this.#count());
  readonly #env: Env;
  readonly #directory: string;
  #counter: { path: string; count: number };
  #stored = 0;
  #given = 0;

  constructor(env: Env, directory: string) {
    this.#env = env;
    this.#directory = directory;
    this.#counter = { path: join(directory, 'highest-run.json'), count: 0 };
  }

  /** The highest number that a crash cannot make this store give out again. */
  get highest(): number {
    return this.#stored;
  }

  async open(onDamage: (error: CorruptStateError) => void): Promise<RunRecord[]> {
    const older = new StateFile(this.#env, this.#counter.path, COUNTER_FORMAT);
    const counted = await older.readUnlessDamaged((error) => {
      // With the count lost, the clock gives a number above any that can have been used.
      this.noteStored(Math.floor(this.#env.clock.now() / 1000));
      onDamage(error);
    });
    this.noteStored(counted ?? 0);
    const records: RunRecord[] = [];
    for (const { name } of await this.#env.disk.list(this.#directory)) {
      const count = Number(COUNTER_NAME.exec(name)?.[1]);
      if (count > this.#counter.count) this.#counter = { path: join(this.#directory, name), count };
      const run = Number(RECORD_NAME.exec(name)?.[1] ?? 0);
      this.noteStored(Math.max(run, this.#counter.count));
      const record = run > 0 && (await this.fileOf(run).readUnlessDamaged(onDamage));
      if (record) records.push(record);
    }
    // If this fails, the next write or removal of a record tries again.
    await this.count().catch(() => undefined);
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

  async #count(): Promise<void> {
    const { disk } = this.#env;
    const count = this.#given;
    if (count <= this.#counter.count) return;
    const path = join(this.#directory, `highest-run.${count}`);
    await disk.rename(this.#counter.path, path).catch(() => disk.write(path, ''));
    this.#counter = { path, count };
  }
}
