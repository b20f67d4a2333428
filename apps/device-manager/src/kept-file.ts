import { createHash } from 'node:crypto';
import { coalesced, messageOf, NO_DEADLINE, retry, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';

/** Encoding holds the event loop, so a list that keeps changing is written the rarer the longer it is. */
const REST_MS_PER_MB = 2_000;
const RETRY = { firstDelayMs: 500, maxDelayMs: 5_000 };

/** Keeps a file current, one write at a time. A write that fails is tried again. */
export class KeptFile {
  /** Resolves once every change so far is on disk. */
  readonly flush: () => Promise<void>;
  readonly #due = new Wakeup();
  #dirty = false;

  /** `consequence` is what pods lose while it cannot be written. */
  constructor(service: Service, path: string, consequence: string, encode: () => string) {
    const { scope, env, log } = service;
    let problem: string | undefined;
    let written: string | undefined;
    let megabytes = 0;
    let writing: Promise<unknown> = Promise.resolve();
    this.flush = coalesced(async () => {
      scope.throwIfAborted();
      if (!this.#dirty) return;
      this.#dirty = false;
      try {
        const bytes = Buffer.from(encode());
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
        const message = `cannot write ${path} (${messageOf(error)}), so ${consequence}: make room on that disk, or mend it`;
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
