import { dirname, join, relative, resolve } from 'node:path';
import { type IsolatedDisk, isWithin, onHost } from '@caulk/env';

export interface PlacedMount {
  containerPath: string;
  hostPath: string;
  /** Where the node's `/` is, for `hostPath`. */
  root: string;
  /** Caulk writes its files, and the container gets it read-only. */
  projected: boolean;
}

/** The runtime cannot make a mount point inside a read-only volume, so it must be there already. */
export async function makeNestedMountPoints(
  disk: IsolatedDisk,
  mounts: readonly PlacedMount[],
): Promise<void> {
  const placeOf = ({ containerPath }: PlacedMount): string => resolve(containerPath);
  const deepestFirst = mounts.toSorted((a, b) => placeOf(b).length - placeOf(a).length);
  for (const inner of mounts) {
    const outer = deepestFirst.find(
      (each) => placeOf(each) !== placeOf(inner) && isWithin(placeOf(each), placeOf(inner)),
    );
    if (!outer?.projected) continue;
    const point = join(outer.hostPath, relative(placeOf(outer), placeOf(inner)));
    if (await disk.stat(point)) continue;
    const source = await disk.stat(await onHost(disk, inner.root, inner.hostPath));
    const isFile = source !== undefined && source.kind !== 'directory';
    await disk.makeDirectory(isFile ? dirname(point) : point);
    if (isFile) await disk.write(point, '', { mode: 0o644 });
  }
}
