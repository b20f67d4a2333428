import { basename } from 'node:path';
import type { Mountable } from './file-system.js';
import { errno } from './inode.js';
import type { Kernel } from './kernel.js';
import { BLOCK_DEVICES } from './machine.js';
import type { Program } from './programs.js';

const SIZE_BYTES = 1024 ** 3;

function diskAt({ files }: Kernel, [device = '']: string[]): Mountable {
  const disk = files.mountable.get(device);
  if (!disk) throw errno('ENOENT', device);
  return disk;
}

function exitWith(code: number): never {
  throw Object.assign(new Error(`it exits with ${code}`), { code: String(code) });
}

/** The programs for block devices. One that has no file system is all zeros. */
export const BLOCK_PROGRAMS: Record<string, Program> = {
  blkid: (kernel, paths) => (diskAt(kernel, paths).formatted ? 'TYPE=ext4\n' : exitWith(2)),
  blockdev: () => `${SIZE_BYTES}\n`,
  cmp: (kernel, paths) => (diskAt(kernel, paths).formatted ? exitWith(1) : ''),
  fsck: () => '',
  'mkfs.ext4'(kernel, paths) {
    const disk = diskAt(kernel, paths);
    if (disk.root.entries.size > 0) kernel.events.emit('unlinked', paths.join(), disk.root);
    disk.formatted = true;
    return '';
  },
  losetup({ files }, [path = ''], args) {
    if (!files.find(args.includes('-d') ? `${BLOCK_DEVICES}/${basename(path)}` : path))
      throw errno('ENOENT', path);
    if (args.includes('-d')) {
      files.removeTree(`${BLOCK_DEVICES}/${basename(path)}`);
      return '';
    }
    let number = 0;
    while (files.find(`${BLOCK_DEVICES}/loop${number}`)) number++;
    files.makeDirectory(`${BLOCK_DEVICES}/loop${number}/loop`);
    files.write(`${BLOCK_DEVICES}/loop${number}/loop/backing_file`, `${path}\n`);
    return '';
  },
};
