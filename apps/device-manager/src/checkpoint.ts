import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { hasCode } from '@caulk/env';
import { coalesced, messageOf, NO_DEADLINE, retry, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { removeTemporaryFiles, setAside } from '@caulk/state-file';
import {
  type Checkpoint,
  decodeCheckpoint,
  encodeCheckpoint,
  salvageEntries,
} from './checkpoint-format.js';

const FILE_NAME = 'kubelet_internal_checkpoint';
/** Encoding holds the event loop, so a list that keeps changing is written the rarer the longer it is. */
const REST_MS_PER_MB = 2_000;
const RETRY = { firstDelayMs: 500, maxDelayMs: 5_000 };

/** A damaged file is set aside, and what can be read of it still keeps its pods' devices. */
export async function loadCheckpoint(
  { env, log }: Service,
  directory: string,
): Promise<Checkpoint> {
  const path = join(directory, FILE_NAME);
  await removeTemporaryFiles(env.disk, directory, FILE_NAME);
  // A file that cannot be read now is not damaged, and a start without it would free its devices.
  const content = await env.disk.read(path).catch((cause: unknown) => {
    if (hasCode(cause, 'EISDIR')) return '';
    throw new Error(
      `cannot read the device checkpoint (${messageOf(cause)}): mend that, and start again`,
      { cause },
    );
  });
  if (content === undefined) return { entries: [], registered: new Map() };
  const text = content.toString();
  try {
    return decodeCheckpoint(text);
  } catch (error) {
    const keptAs = await setAside(env, path);
    log.warn(
      `the device checkpoint is damaged (${messageOf(error)}), and was set aside as ${keptAs}. Running pods keep their devices`,
    );
    return { entries: salvageEntries(text), registered: new Map() };
  }
}

/** Keeps the file current, one write at a time. A write that fails is tried again. */
export class CheckpointFile {
  /** Resolves once every change so far is on disk. */
  readonly flush: () => Promise<void>;
  readonly #due = new Wakeup();
  #dirty = false;

  constructor(service: Service, directory: string, read: () => Checkpoint) {
    const { scope, env, log } = service;
    const path = join(directory, FILE_NAME);
    let problem: string | undefined;
    let written: string | undefined;
    let megabytes = 0;
    let writing: Promise<unknown> = Promise.resolve();
    this.flush = coalesced(async () => {
      scope.throwIfAborted();
      if (!this.#dirty) return;
      this.#dirty = false;
      try {
        const bytes = Buffer.from(encodeCheckpoint(read()));
        megabytes = Math.floor(bytes.length / 1e6);
        const digest = createHash('sha256').update(bytes).digest('hex');
        // A plugin that registers again changes nothing, and a node's disk may be flash.
        if (digest === written && (await env.disk.stat(path))) return;
        scope.throwIfAborted();
        written = undefined;
        await (writing = env.disk.replace(path, bytes));
        written = digest;
        problem = undefined;
      } catch (error) {
        scope.throwIfAborted();
        this.#dirty = true;
        const message = `cannot write ${path} (${messageOf(error)}), so no pod gets new devices: make room on that disk, or mend it`;
        if (problem === undefined) log.error(message);
        problem = message;
        throw new Error(message, { cause: error });
      }
    });
    // A write must not land after the lock has passed to a successor.
    scope.defer(() => writing.catch(() => undefined), 'checkpoint');
    service.addProblems(scope, () => (problem === undefined ? [] : [problem]));
    scope.task('checkpoint-writer', '', async (task) => {
      for (;;) {
        await this.#due.wait(task, NO_DEADLINE);
        await retry(task, RETRY, this.flush);
        if (megabytes > 0) await task.sleep(megabytes * REST_MS_PER_MB);
      }
    });
  }

  changed(): void {
    this.#dirty = true;
    this.#due.notify();
  }
}
