import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { LIBRARY_DIRS, type ProgramName, PROGRAMS } from './catalog.js';
import { folderOf, program, PROGRAMS_DIR, UNPACKED_BIN } from './find.js';

/** The files with which an image runs a program from `path`: itself, its libraries and the loader. */
export function programFiles(name: ProgramName, path: string): Record<string, Uint8Array> {
  const { source, file } = PROGRAMS[name];
  const root = join(PROGRAMS_DIR, folderOf(source));
  // What is in `bin/` may be a script that starts it.
  const binary = program(name).startsWith(UNPACKED_BIN) ? join(root, file) : program(name);
  const LD_LIBRARY_PATH = LIBRARY_DIRS.map((directory) => join(root, directory)).join(':');
  const env = { ...process.env, LD_LIBRARY_PATH };
  const libraries = execFileSync('ldd', [binary], { env, encoding: 'utf8' }).match(/\/\S+/g) ?? [];
  return Object.fromEntries([
    [path, readFileSync(binary)],
    ...libraries.map((library) => [library.replace(root, ''), readFileSync(library)] as const),
  ]);
}
