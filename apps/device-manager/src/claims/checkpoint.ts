import { join } from 'node:path';
import { CLAIMS_CHECKPOINT } from '@caulk/contracts';
import { hasCode } from '@caulk/env';
import { coalesced, messageOf, NO_DEADLINE, retry, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { removeTemporaryFiles, setAside } from '@caulk/state-file';
import { decodeClaims, encodeClaims } from './checkpoint-format.js';
import { keyOf, type Records } from './record.js';

const RETRY = { firstDelayMs: 500, maxDelayMs: 5_000 };

/** A damaged file is set aside. pod-runner then has the running pods' claims prepared again. */
export async function loadClaims({ config, env, log }: Service): Promise<Records> {
  const path = join(config.rootDir, CLAIMS_CHECKPOINT);
  await removeTemporaryFiles(env.disk, config.rootDir, CLAIMS_CHECKPOINT);
  // A file that cannot be read now is not damaged, and a start without it would overwrite it.
  const content = await env.disk.read(path).catch((cause: unknown) => {
    if (hasCode(cause, 'EISDIR')) return '';
    const message = `cannot read ${path} (${messageOf(cause)}): mend that, and start again`;
    throw new Error(message, { cause });
  });
  try {
    const records = content === undefined ? [] : decodeClaims(content.toString());
    return new Map(records.map((record) => [keyOf(record.claim), record]));
  } catch (error) {
    const keptAs = await setAside(env, path);
    log.warn(
      `the DRA checkpoint is damaged (${messageOf(error)}), and was set aside as ${keptAs}. The claims of running pods are prepared again`,
    );
    return new Map();
  }
}

/** Returns what writes the records as they are. A write that fails rejects, and is tried again. */
export function keepClaims(service: Service, records: Records): () => Promise<void> {
  const { scope, config, env, log } = service;
  const path = join(config.rootDir, CLAIMS_CHECKPOINT);
  const failed = new Wakeup();
  let written: string | undefined;
  let problem: string | undefined;
  let writing: Promise<unknown> = Promise.resolve();
  const save = coalesced(async () => {
    scope.throwIfAborted();
    const text = encodeClaims(records.values());
    if (text === written) return;
    written = undefined;
    try {
      await (writing = env.disk.replace(path, text));
      [written, problem] = [text, undefined];
    } catch (error) {
      const message = `cannot write ${path} (${messageOf(error)}), so no claim is prepared: make room on that disk, or mend it`;
      if (problem === undefined) {
        log.error(message);
        failed.notify();
      }
      problem = message;
      throw new Error(message, { cause: error });
    }
  });
  // A write must not land after the lock has passed to a successor.
  scope.defer(() => writing.catch(() => undefined), 'checkpoint');
  service.addProblems(scope, () => (problem === undefined ? [] : [problem]));
  scope.task('claims-writer', '', async (task) => {
    for (;;) {
      await failed.wait(task, NO_DEADLINE);
      await retry(task, RETRY, save);
    }
  });
  return save;
}
