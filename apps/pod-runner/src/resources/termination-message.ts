import { open } from 'node:fs/promises';
import { allContainers, type Pod } from '@caulk/pod-spec';
import type { ContainerStatus } from '@caulk/proto/cri';
import { messageOf } from '@caulk/scope';
import { startFailure } from '../pod/redaction.js';
import { ifPresent } from '../host/system/files.js';
import { ANNOTATION } from '../cri/labels.js';

const MAX_FILE_BYTES = 4096;
const MAX_LOG_BYTES = 2048;
const MAX_LOG_LINES = 80;
const MAX_POD_BYTES = 12 * 1024;
/** Room for the bytes that are kept, and for each line's time and tags. */
const LOG_WINDOW_BYTES = 64 * 1024;

async function readTail(path: string, maxBytes: number): Promise<Buffer> {
  const file = await ifPresent(open(path));
  if (!file) return Buffer.alloc(0);
  try {
    const { size } = await file.stat();
    const length = Math.min(size, maxBytes);
    const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, size - length);
    return buffer.subarray(0, bytesRead);
  } finally {
    await file.close();
  }
}

/** The end of what a container printed, from the end of its CRI log. */
export function printedTail(log: Buffer): Buffer {
  const lines = log.toString('latin1').split('\n').slice(0, -1).slice(-MAX_LOG_LINES);
  const printed = lines.map((line) => {
    const [prefix, tag] = /^\S+ std(?:out|err) ([FP])\S* /.exec(line) ?? [];
    return prefix ? line.slice(prefix.length) + (tag === 'F' ? '\n' : '') : '';
  });
  return Buffer.from(printed.join(''), 'latin1').subarray(-MAX_LOG_BYTES);
}

async function ownMessage(status: ContainerStatus): Promise<Buffer> {
  const { annotations, mounts, exitCode, reason, logPath } = status;
  const mount = mounts.findLast(
    (each) => each.containerPath === annotations[ANNOTATION.messagePath],
  );
  const written = mount ? await readTail(mount.hostPath, MAX_FILE_BYTES) : Buffer.alloc(0);
  const fallsBack =
    annotations[ANNOTATION.messagePolicy] === 'FallbackToLogsOnError' &&
    exitCode !== 0 &&
    reason !== 'ContainerCannotRun';
  if (written.length > 0 || !fallsBack) return written;
  return printedTail(await readTail(logPath, LOG_WINDOW_BYTES));
}

function runtimeMessage(pod: Pod, { message, reason, metadata }: ContainerStatus): string {
  const { container } =
    allContainers(pod).find((each) => each.container.name === metadata?.name) ?? {};
  const neverRan = reason === 'StartError' || reason === 'ContainerCannotRun';
  return container && neverRan ? startFailure(container, message) : message;
}

export async function readTerminationMessage(pod: Pod, status: ContainerStatus): Promise<string> {
  const own = await ownMessage(status).then(
    (bytes) => bytes.toString(),
    (error: unknown) => `the termination message cannot be read: ${messageOf(error)}`,
  );
  const message = [runtimeMessage(pod, status), own].filter(Boolean).join(': ');
  const share = Math.floor(MAX_POD_BYTES / allContainers(pod).length);
  return Buffer.from(message).toString('utf8', 0, share);
}
