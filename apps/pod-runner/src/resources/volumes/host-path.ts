import { type FileKind, type IsolatedDisk, onHost } from '@caulk/env';
import type { Volume } from '@caulk/pod-spec';

const KINDS = new Map<string, FileKind>([
  ['Directory', 'directory'],
  ['File', 'file'],
  ['Socket', 'socket'],
  ['CharDevice', 'character device'],
  ['BlockDevice', 'block device'],
]);

/** One without a type must only answer, or it would hang the runtime, which makes what is missing. */
export async function prepareHostPath(
  disk: IsolatedDisk,
  hostRoot: string,
  { path, type }: NonNullable<Volume['hostPath']>,
): Promise<void> {
  const local = await onHost(disk, hostRoot, path);
  const found = await disk.kindOf(local);
  if (!type) return;
  const kind = KINDS.get(type.replace(/OrCreate$/, ''));
  if (!kind) throw new Error(`there is no hostPath type ${type}`);
  if (!found && type.endsWith('OrCreate')) {
    await (kind === 'file' ? disk.write(local, '', { mode: 0o644 }) : disk.makeDirectory(local));
  } else if (found !== kind) {
    const noun = kind === 'socket' ? 'socket file' : kind;
    throw new Error(`hostPath type check failed: ${path} is not a ${noun}`);
  }
}
