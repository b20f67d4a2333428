import { execFileSync } from 'node:child_process';
import { lstatSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { loopDevicesOver } from '../lab/loop-devices.js';

/**
 * Detaches the loop devices over the files below `directory`, with those over them, and returns
 * their names. It goes by the files' inodes, since the sandbox knew them by other paths.
 */
export function detachLoopDevices(directory: string): string[] {
  const over = (file: string): string[] =>
    loopDevicesOver(file).flatMap((device) => [...over(device), device]);
  const devices = filesBelow(directory).flatMap(over);
  if (devices.length > 0) execFileSync('losetup', ['--detach', ...devices], { timeout: 30_000 });
  return devices;
}

/** Follows no link: the tests leave some that lead to the machine's own files. */
function filesBelow(directory: string): string[] {
  return readdirSync(directory).flatMap((name) => {
    const path = join(directory, name);
    const entry = lstatSync(path);
    if (entry.isDirectory()) return filesBelow(path);
    return entry.isFile() && entry.size > 0 ? [path] : [];
  });
}
