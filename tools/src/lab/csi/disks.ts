import { existsSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { type LoopDevice, releaseLoopDevices } from '../loop-devices.js';
import { runOk } from '../process.js';
import { tempDir } from '../temp-dir.js';

/** A directory for the files of loop devices, which are released when the scope closes. */
export function diskDir(scope: Scope): string {
  const directory = tempDir(scope);
  scope.defer(() => releaseLoopDevices(directory), 'loop devices');
  return directory;
}

/** The file's loop device. A file that is not there is made, blank and sparse. */
export async function attachFile(scope: Scope, file: string, bytes: number): Promise<string> {
  if (!existsSync(file)) {
    writeFileSync(file, '');
    truncateSync(file, bytes);
  }
  return (await runOk(scope, 'losetup', ['--find', '--show', file])).trim();
}

/** A blank disk that lasts as long as the scope. */
export async function addDisk(scope: Scope, bytes = 16 << 20): Promise<LoopDevice> {
  const file = join(diskDir(scope), 'disk');
  return { device: await attachFile(scope, file, bytes), file };
}
