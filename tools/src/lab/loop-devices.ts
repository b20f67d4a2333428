import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';

export interface LoopDevice {
  device: string;
  file: string;
}

function backingFile(name: string): string {
  try {
    return readFileSync(`/sys/block/${name}/loop/backing_file`, 'utf8').trimEnd();
  } catch {
    return '';
  }
}

/**
 * The loop devices over files in a directory. They belong to the whole machine, where each sandbox
 * has a /var/lib of its own: there a file counts only if this one has it.
 */
export function loopDevicesUnder(directory: string): LoopDevice[] {
  if (!existsSync('/sys/block')) return [];
  return readdirSync('/sys/block')
    .filter((name) => name.startsWith('loop'))
    .map((name) => ({ device: `/dev/${name}`, file: backingFile(name) }))
    .filter(({ file }) => file.startsWith(`${directory}/`))
    .filter(({ file }) => !file.startsWith('/var/lib/') || existsSync(file));
}

function losetup(...args: string[]): string {
  return spawnSync('losetup', args, { encoding: 'utf8', timeout: 30_000 }).stdout;
}

/** The loop devices by which an agent holds a disk open. */
export function loopDevicesOver(device: string): string[] {
  return losetup('--associated', device, '--noheadings', '--output', 'NAME').match(/\S+/g) ?? [];
}

/** With those over them. One that is still mounted goes with its last mount. */
export function releaseLoopDevices(directory: string): void {
  for (const { device } of loopDevicesUnder(directory)) {
    losetup('--detach', ...loopDevicesOver(device), device);
  }
}
