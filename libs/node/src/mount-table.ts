import { isWithin } from '@caulk/env';

export const MOUNT_TABLE = '/proc/self/mountinfo';

export interface MountEntry {
  id: string;
  path: string;
  type: string;
  /** The file system's device number, and the directory of it that is mounted here. */
  device: string;
  root: string;
  /** The file system's own options, which for cgroup v1 name the controllers. */
  options: string[];
}

/** A node has hundreds of mounts, so those outside `within` are not even parsed. */
export function parseMountInfo(text = '', within?: string): MountEntry[] {
  const start = /^[^\s\\]*/.exec(within ?? '')?.[0] ?? '';
  return text
    .split('\n')
    .filter((line) => line !== '' && line.includes(start))
    .map((line) => {
      const fields = line.split(' ');
      const [type = '', , options = ''] = fields.slice(fields.indexOf('-', 6) + 1);
      const [id = '', , device = '', root = '', path = ''] = fields;
      return {
        id,
        path: unescaped(path),
        type,
        device,
        root: unescaped(root),
        options: options.split(','),
      };
    })
    .filter(({ path }) => within === undefined || isWithin(within, path));
}

function unescaped(path: string): string {
  return path.replace(/\\([0-7]{3})/g, (_escape, octal: string) =>
    String.fromCharCode(parseInt(octal, 8)),
  );
}
