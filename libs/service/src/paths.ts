import { join } from 'node:path';

/** Caulk's own part of the root directory. The rest is laid out as the kubelet's. */
export function caulkDirOf(rootDir: string): string {
  return join(rootDir, 'caulk');
}

export function stateDirOf(rootDir: string, name: string): string {
  return join(caulkDirOf(rootDir), name);
}
