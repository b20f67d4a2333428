import { mkdir, stat, writeFile } from 'node:fs/promises';
import { dirname, join, relative, resolve } from 'node:path';
import { ifPresent, onHost } from '../../host/system/files.js';
import { isWithin } from '../mounts.js';

export interface PlacedMount {
  containerPath: string;
  hostPath: string;
  /** Where the node's `/` is, for `hostPath`. */
  root: string;
  /** Caulk writes its files, and the container gets it read-only. */
  projected: boolean;
}

/** The runtime cannot make a mount point inside a read-only volume, so it must be there already. */
export async function makeNestedMountPoints(mounts: readonly PlacedMount[]): Promise<void> {
  const placeOf = ({ containerPath }: PlacedMount): string => resolve(containerPath);
  const deepestFirst = mounts.toSorted((a, b) => placeOf(b).length - placeOf(a).length);
  for (const inner of mounts) {
    const outer = deepestFirst.find(
      (each) => placeOf(each) !== placeOf(inner) && isWithin(placeOf(each), placeOf(inner)),
    );
    if (!outer?.projected) continue;
    const point = join(outer.hostPath, relative(placeOf(outer), placeOf(inner)));
    if (await ifPresent(stat(point))) continue;
    const source = await ifPresent(stat(await onHost(inner.root, inner.hostPath)));
    const isFile = source?.isDirectory() === false;
    await mkdir(isFile ? dirname(point) : point, { recursive: true, mode: 0o755 });
    if (isFile) await writeFile(point, '');
  }
}
