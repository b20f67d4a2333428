import { existsSync, statSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LIBRARY_DIRS, PROGRAM_NAMES, type ProgramName, PROGRAMS, type Source } from './catalog.js';
import { findProgram, folderOf, howToInstall, PROGRAMS_DIR, UNPACKED_BIN } from './find.js';
import { Unpacker } from './packages.js';

/**
 * Unpacks into `.programs/` those of the programs that the machine lacks. Each result arrives by
 * a rename, so callers may run at once. Resolves to a message for each program that it cannot get.
 */
export async function ensurePrograms(
  names: readonly ProgramName[] = PROGRAM_NAMES,
): Promise<string[]> {
  const missing = names.filter((name) => !findProgram(name));
  if (missing.length === 0) return [];
  await mkdir(UNPACKED_BIN, { recursive: true });
  const workDir = await mkdtemp(join(PROGRAMS_DIR, '.work-'));
  const unpacker = new Unpacker(workDir);
  const failures: string[] = [];
  const installFrom = async (from: Source['from']): Promise<void> => {
    for (const name of missing.filter((each) => PROGRAMS[each].source.from === from)) {
      try {
        await install(name, unpacker, workDir);
      } catch (error) {
        failures.push(`${howToInstall(name)} (${(error as Error).message})`);
      }
    }
  };
  // Side by side, but one package at a time from each: a source's packages share its cache.
  const sources = new Set(missing.map((name) => PROGRAMS[name].source.from));
  await Promise.all([...sources].map(installFrom));
  await rm(workDir, { recursive: true, force: true });
  return failures;
}

async function install(name: ProgramName, unpacker: Unpacker, workDir: string): Promise<void> {
  const { source, file, suits = () => true, env = {} } = PROGRAMS[name];
  const folder = folderOf(source);
  const root = join(PROGRAMS_DIR, folder);
  if (!existsSync(root)) {
    console.error(`Getting ${source.package} from ${source.from} into .programs/`);
    await unpacker.unpack(source, join(workDir, folder));
    await rename(join(workDir, folder), root).catch((error: unknown) => {
      if (!existsSync(root)) throw error;
    });
  }

  // Newer releases keep under /usr what older ones have in /bin.
  const found = [file, `usr/${file}`].find((path) => existsSync(join(root, path)));
  if (!found) throw new Error(`the package has no ${file} here`);
  const libraries = LIBRARY_DIRS.filter((directory) => existsSync(join(root, directory)));
  const variables = { ...env };
  if (libraries.length > 0) {
    variables.LD_LIBRARY_PATH = libraries.map((directory) => `$root/${directory}`).join(':');
  }

  // One level below `.programs/`, as `bin/` is, so that it can be tried before it is moved there.
  const entry = join(workDir, name);
  const runsAsItIs =
    Object.keys(variables).length === 0 || statSync(join(root, found)).isDirectory();
  if (runsAsItIs) await symlink(`../${folder}/${found}`, entry);
  else await writeFile(entry, launcher(folder, found, variables), { mode: 0o755 });
  if (!suits(entry)) throw new Error('the package has another version here');
  await rename(entry, join(UNPACKED_BIN, name));
}

function launcher(folder: string, file: string, variables: Record<string, string>): string {
  return [
    '#!/bin/sh',
    `root="\${0%/*}/../${folder}"`,
    ...Object.entries(variables).map(([name, value]) => `export ${name}="${value}"`),
    `exec "$root/${file}" "$@"`,
    '',
  ].join('\n');
}
