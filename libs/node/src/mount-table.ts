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

export function parseMountInfo(text = ''): MountEntry[] {
  return text
    .split('\n')
    .filter(Boolean)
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
    });
}

function unescaped(path: string): string {
  return path.replace(/\\([0-7]{3})/g, (_escape, octal: string) =>
    String.fromCharCode(parseInt(octal, 8)),
  );
}
