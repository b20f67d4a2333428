import { lstat, mkdir, mkdtemp, readdir, realpath, rmdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { isWithin } from '@caulk/env';
import { realEnv } from '@caulk/env/real';
import { readMounts } from '@caulk/node';
import { messageOf, type Scope } from '@caulk/scope';

const LOOK_TIMEOUT_MS = 5_000;

/**
 * Holds the paths that a CSI driver is given. It never looks into a mount, and removes only the
 * directories that it made, with `rmdir`.
 */
export class WorkDirectory {
  readonly path: string;
  readonly #scope: Scope;
  /** Each after its parent. */
  readonly #made: Set<string>;

  private constructor(scope: Scope, path: string) {
    this.#scope = scope;
    this.path = path;
    this.#made = new Set([path]);
  }

  static async makeIn(scope: Scope, parent: string): Promise<WorkDirectory> {
    try {
      // The mount table has real paths.
      return new WorkDirectory(scope, await mkdtemp(join(await realpath(parent), 'caulk-check-')));
    } catch (cause) {
      const mend = 'give --work-dir a directory that you can write to';
      throw new Error(`${messageOf(cause)}: ${mend}`, { cause });
    }
  }

  async make(directory: string): Promise<void> {
    if (this.#made.has(directory)) return;
    await this.make(dirname(directory));
    await mkdir(directory, 0o750);
    this.#made.add(directory);
  }

  /** A path that has two mounts is there twice. */
  mounts(below = this.path): string[] {
    const all = readMounts(realEnv.disk);
    return all.map(({ path }) => path).filter((path) => isWithin(below, path));
  }

  async look(path: string): Promise<'a mount' | 'files' | 'an empty directory' | 'nothing'> {
    if (this.mounts(path).length > 0) return 'a mount';
    const entry = await this.#soon(lstat(path)).catch(() => undefined);
    if (!entry) return 'nothing';
    const empty = entry.isDirectory() && (await this.#soon(readdir(path))).length === 0;
    return empty ? 'an empty directory' : 'files';
  }

  /** Removes what it can of its own, and resolves to what the driver has left. */
  async clear(): Promise<string[]> {
    const mounts = this.mounts();
    const left = [...new Set(mounts)].map((path) => `the mount ${path}`);
    for (const directory of [...this.#made].reverse()) {
      if (mounts.some((mount) => isWithin(mount, directory))) continue;
      // The driver may have removed it, or put a link in its place.
      const entry = await this.#soon(lstat(directory)).catch(() => undefined);
      if (!entry) continue;
      if (!entry.isDirectory()) {
        left.push(`the file ${directory}`);
        continue;
      }
      const entries = await this.#soon(readdir(directory, { withFileTypes: true }));
      for (const each of entries) {
        const path = join(directory, each.name);
        if (this.#made.has(path) || mounts.includes(path)) continue;
        left.push(`the ${each.isDirectory() ? 'directory' : 'file'} ${path}`);
      }
      if (entries.length === 0) await this.#soon(rmdir(directory));
    }
    return left;
  }

  #soon<T>(work: Promise<T>): Promise<T> {
    return this.#scope.wait(work, LOOK_TIMEOUT_MS, `the disk under ${this.path}`);
  }
}
