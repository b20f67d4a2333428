import { join } from 'node:path';
import { hasCode } from '@caulk/env';
import { messageOf } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { removeTemporaryFiles, setAside } from '@caulk/state-file';
import {
  type Checkpoint,
  decodeCheckpoint,
  encodeCheckpoint,
  salvageEntries,
} from './checkpoint-format.js';
import { KeptFile } from './kept-file.js';

const FILE_NAME = 'kubelet_internal_checkpoint';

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

export function keepCheckpoint(
  service: Service,
  directory: string,
  read: () => Checkpoint,
): KeptFile {
  return new KeptFile(service, join(directory, FILE_NAME), 'no pod gets new devices', () =>
    encodeCheckpoint(read()),
  );
}
