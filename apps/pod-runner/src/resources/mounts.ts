import { readFile, realpath, rm } from 'node:fs/promises';
import type { Scope } from '@caulk/scope';
import { ifPresent } from '../host/system/files.js';
import { runProgram } from '../host/system/program.js';

export interface MountEntry {
  path: string;
  type: string;
  /** The file system's own options, which for cgroup v1 name the controllers. */
  options: string[];
}

export function parseMountInfo(text: string): MountEntry[] {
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

export async function readMounts(): Promise<MountEntry[]> {
  return parseMountInfo(await readFile('/proc/self/mountinfo', 'utf8'));
}

export function isWithin(directory: string, path: string): boolean {
  return path === directory || path.startsWith(directory === '/' ? '/' : `${directory}/`);
}

/** The kernel's list, since a bind mount within one file system shows in no `stat`. */
export async function mountsWithin(directory: string): Promise<string[]> {
  const real = await ifPresent(realpath(directory));
  if (real === undefined) return [];
  return (await readMounts()).map(({ path }) => path).filter((path) => isWithin(real, path));
}

export function mount(scope: Scope, args: string[], descriptor?: number): Promise<void> {
  return runProgram(scope, 'mount', ['--no-canonicalize', ...args], { descriptor });
}

export function mountTmpfs(scope: Scope, directory: string, options: string): Promise<void> {
  const mountWith = (all: string): Promise<void> =>
    mount(scope, ['-t', 'tmpfs', '-o', all, 'tmpfs', directory]);
  // Linux before 6.4 does not know noswap.
  return mountWith(`${options},noswap`).catch(() => mountWith(options));
}

/** Takes down every mount at or below `directory`, and none outside it. */
export async function unmountWithin(scope: Scope, directory: string): Promise<void> {
  // One round takes the top mount off each place. More may lie under it.
  for (let mounts = await mountsWithin(directory), before = Infinity; mounts.length > 0;) {
    if (mounts.length >= before) throw new Error(`${mounts.join(', ')} could not be unmounted`);
    const holds = (outer: string, inner: string): boolean =>
      outer !== inner && isWithin(outer, inner);
    const all = mounts;
    const outermost = [...new Set(all)].filter((path) => !all.some((each) => holds(each, path)));
    for (const path of outermost.filter((outer) => all.some((each) => holds(outer, each)))) {
      // A bind mount shares events with its source, whose own inner mounts would go too.
      await mount(scope, ['--make-rslave', path]);
    }
    await runProgram(scope, 'umount', ['--no-canonicalize', '--lazy', ...outermost]);
    before = mounts.length;
    mounts = await mountsWithin(directory);
  }
}

async function refuseMounts(directory: string): Promise<void> {
  const [mounted] = await mountsWithin(directory);
  if (mounted) throw new Error(`${directory} is kept, since ${mounted} is a mount: unmount it`);
}

/** Deletes a small tree that Caulk made. It never deletes through a mount. */
export async function removeTree(directory: string): Promise<void> {
  await refuseMounts(directory);
  await ifPresent(rm(directory, { recursive: true, force: true }));
}

/** The same for what a pod wrote, which may be too large or too deep for Node to delete. */
export async function removePodData(scope: Scope, directory: string): Promise<void> {
  await refuseMounts(directory);
  await runProgram(scope, 'rm', ['-rf', '--', directory], { timeoutMs: 600_000 });
}
