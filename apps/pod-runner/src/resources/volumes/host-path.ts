import type { Stats } from 'node:fs';
import { mkdir, stat, writeFile } from 'node:fs/promises';
import type { Volume } from '@caulk/pod-spec';
import { ifPresent, onHost } from '../../host/system/files.js';

const TYPES = new Map<string, [noun: string, matches: (stats: Stats) => boolean]>([
  ['Directory', ['directory', (stats) => stats.isDirectory()]],
  ['File', ['file', (stats) => stats.isFile()]],
  ['Socket', ['socket file', (stats) => stats.isSocket()]],
  ['CharDevice', ['character device', (stats) => stats.isCharacterDevice()]],
  ['BlockDevice', ['block device', (stats) => stats.isBlockDevice()]],
]);

/** Without a type nothing is checked, and the runtime makes a directory if need be. */
export async function prepareHostPath(
  hostRoot: string,
  { path, type }: NonNullable<Volume['hostPath']>,
): Promise<void> {
  if (!type) return;
  const [noun, matches] = TYPES.get(type.replace(/OrCreate$/, '')) ?? [];
  if (!noun || !matches) throw new Error(`there is no hostPath type ${type}`);
  const local = await onHost(hostRoot, path);
  if (type.endsWith('OrCreate') && !(await ifPresent(stat(local)))) {
    if (noun === 'directory') await mkdir(local, { recursive: true, mode: 0o755 });
    else await writeFile(local, '', { flag: 'a', mode: 0o644 });
  }
  const stats = await ifPresent(stat(local));
  if (!stats || !matches(stats)) {
    throw new Error(`hostPath type check failed: ${path} is not a ${noun}`);
  }
}
