import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import type { Logger } from '@caulk/service';
import { removeTemporaryFiles, StateFile, type StateFormat } from '@caulk/state-file';
import * as z from 'zod';
import { segment } from '../pod/paths.js';
import { namesIn } from './system/files.js';

const podRecord = z.object({
  uid: z.string(),
  name: z.string(),
  namespace: z.string(),
  /** Absent if pods have none. */
  cgroup: z
    .object({
      driver: z.enum(['cgroupfs', 'systemd']),
      name: z.array(z.string().transform(segment)).min(2),
      /** What the pod adds to the weight of the burstable class. */
      burstableMilliCpu: z.number(),
    })
    .optional(),
});

export type PodRecord = z.infer<typeof podRecord>;

const FORMAT: StateFormat<PodRecord> = { version: 1, parse: (data) => podRecord.parse(data) };

/**
 * The pods for which this agent may have something on the node. A record is written before the
 * first such thing is made, and removed after the last is gone. What has none is another agent's.
 */
export class PodRecords {
  readonly #directory: string;
  readonly #records = new Map<string, PodRecord>();

  private constructor(directory: string) {
    this.#directory = directory;
  }

  static async open(directory: string, log: Pick<Logger, 'warn'>): Promise<PodRecords> {
    await mkdir(directory, { recursive: true, mode: 0o700 });
    const records = new PodRecords(directory);
    await removeTemporaryFiles(realEnv.disk, directory);
    for (const name of await namesIn(directory)) {
      if (!name.endsWith('.json')) continue;
      const file = new StateFile(realEnv, join(directory, name), FORMAT);
      const record = await file.readUnlessDamaged((error) => log.warn(error.message));
      if (record) records.#records.set(record.uid, record);
    }
    return records;
  }

  get(uid: string): PodRecord | undefined {
    return this.#records.get(uid);
  }

  all(): PodRecord[] {
    return [...this.#records.values()];
  }

  async put(record: PodRecord): Promise<void> {
    if (JSON.stringify(this.get(record.uid)) === JSON.stringify(record)) return;
    await this.#fileOf(record.uid).write(record);
    this.#records.set(record.uid, record);
  }

  /** Not written: a full disk must not hold a clean-up up, and removing it again does no harm. */
  forgetCgroup(uid: string): void {
    delete this.get(uid)?.cgroup;
  }

  async remove(uid: string): Promise<void> {
    await rm(this.#fileOf(uid).path, { force: true });
    this.#records.delete(uid);
  }

  #fileOf(uid: string): StateFile<PodRecord> {
    return new StateFile(realEnv, join(this.#directory, `${segment(uid)}.json`), FORMAT);
  }
}
