export const MOUNT_TABLE = '/proc/self/mountinfo';

export interface MountEntry {
  path: string;
  type: string;
  /** The file system's own options, which for cgroup v1 name the controllers. */
  options: string[];
}

export function parseMountInfo(text = ''): MountEntry[] {
  return text
    .split('\n')
    .filter(Boolean)
    .map((line) => {
      const fields = line.split(' ');
      const [type = '', , options = ''] = fields.slice(fields.indexOf('-', 6) + 1);
      const path = (fields[4] ?? '').replace(/\\([0-7]{3})/g, (_escape, octal: string) =>
        String.fromCharCode(parseInt(octal, 8)),
      );
      return { path, type, options: options.split(',') };
    });
}
