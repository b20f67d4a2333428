import { join } from 'node:path';
import { CLAIMS_CHECKPOINT } from '@caulk/contracts';
import { hasCode } from '@caulk/env';
import { messageOf } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { removeTemporaryFiles, setAside } from '@caulk/state-file';
import { KeptFile } from '../kept-file.js';
import { decodeClaims, encodeClaims } from './checkpoint-format.js';
import { keyOf, type Records } from './record.js';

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
  const path = join(service.config.rootDir, CLAIMS_CHECKPOINT);
  const file = new KeptFile(service, path, 'no claim is prepared', () =>
    encodeClaims(records.values()),
  );
  return () => {
    file.changed();
    return file.flush();
  };
}
