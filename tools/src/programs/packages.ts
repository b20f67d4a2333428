import { execFile } from 'node:child_process';
import { mkdir, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { Source } from './catalog.js';
import { onPath } from './find.js';

const DOWNLOAD_TIMEOUT_MS = 600_000;

async function tool(name: string, args: string[], cwd: string): Promise<string> {
  if (!onPath(name)) throw new Error(`there is no ${name} to get it with`);
  const env = { ...process.env, LC_ALL: 'C', MAMBA_REGISTER_ENVS: 'false' };
  try {
    return (await promisify(execFile)(name, args, { cwd, env, timeout: DOWNLOAD_TIMEOUT_MS }))
      .stdout;
  } catch (error) {
    const lastLine = (error as Error).message.trim().split('\n').at(-1) ?? '';
    throw new Error(`${name} failed: ${lastLine}`, { cause: error });
  }
}

/** Unpacks packages into folders. It needs no root, and changes nothing outside `workDir`. */
export class Unpacker {
  readonly #workDir: string;
  #privateLists: Promise<string[]> | undefined;

  constructor(workDir: string) {
    this.#workDir = workDir;
  }

  async unpack(source: Source, root: string): Promise<void> {
    if (source.from === 'conda-forge') return this.#fromConda(source.package, root);
    try {
      await this.#fromDebian(source.package, root, (await this.#privateLists) ?? []);
    } catch {
      // The system's package lists are empty, or name versions that the mirror has dropped.
      this.#privateLists ??= this.#fetchLists();
      await this.#fromDebian(source.package, root, await this.#privateLists);
    }
  }

  async #fromConda(spec: string, root: string): Promise<void> {
    const places = ['--root-prefix', join(this.#workDir, 'mamba'), '--prefix', root];
    const channel = ['--override-channels', '--channel', 'conda-forge'];
    await tool('micromamba', ['create', '-qy', ...places, ...channel, spec], this.#workDir);
  }

  async #fromDebian(name: string, root: string, options: string[]): Promise<void> {
    const downloads = `${root}.debs`;
    await mkdir(downloads, { recursive: true });
    // Container images turn apt's index off, and each call would parse all the lists again.
    const index = ['-o', `Dir::Cache::pkgcache=${join(this.#workDir, 'pkgcache.bin')}`];
    const apt = (...args: string[]): Promise<string> =>
      tool('apt-get', [...options, ...index, ...args], downloads);
    const plan = await apt('install', '--simulate', '--no-install-recommends', name);
    const missingLibraries = plan.match(/(?<=^Inst )lib\S+/gm) ?? [];
    await apt('download', name, ...missingLibraries);
    for (const file of await readdir(downloads)) await tool('dpkg', ['-x', file, root], downloads);
  }

  async #fetchLists(): Promise<string[]> {
    const [lists, cache] = [join(this.#workDir, 'lists'), join(this.#workDir, 'cache')];
    await mkdir(join(lists, 'partial'), { recursive: true });
    await mkdir(join(cache, 'archives/partial'), { recursive: true });
    const options = ['-o', `Dir::State::Lists=${lists}`, '-o', `Dir::Cache=${cache}`];
    await tool('apt-get', [...options, 'update'], this.#workDir);
    return options;
  }
}
