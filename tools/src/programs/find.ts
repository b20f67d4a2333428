import { accessSync, constants } from 'node:fs';
import { delimiter, join } from 'node:path';
import { REPOSITORY } from '../repository.js';
import { type ProgramName, PROGRAMS, type Source } from './catalog.js';

export const PROGRAMS_DIR = join(REPOSITORY, '.programs');
export const UNPACKED_BIN = join(PROGRAMS_DIR, 'bin');

/** Where in `.programs/` a package is unpacked. */
export function folderOf(source: Source): string {
  return `${source.from}-${source.package.replace('=', '-')}`;
}

/** PATH with the unpacked programs first, and the system's own directories last. */
export function pathWithPrograms(): string {
  const given = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  return [...new Set([UNPACKED_BIN, ...given, '/usr/sbin', '/sbin'])].join(delimiter);
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

export function onPath(name: string): string | undefined {
  const directories = pathWithPrograms().split(delimiter);
  return directories.map((directory) => join(directory, name)).find(isExecutable);
}

export function findProgram(name: ProgramName): string | undefined {
  const unpacked = join(UNPACKED_BIN, name);
  if (isExecutable(unpacked)) return unpacked;
  const { usualPlaces = [], suits = () => true } = PROGRAMS[name];
  return [onPath(name), ...usualPlaces].find((path) => path && isExecutable(path) && suits(path));
}

export function howToInstall(name: ProgramName): string {
  const { source } = PROGRAMS[name];
  const origin = source.from === 'debian' ? 'Debian' : 'conda-forge';
  return `${name} is missing: install the ${origin} package ${source.package}, or put it on PATH`;
}

/** The path of a program. If the machine lacks it, the error names the package to install. */
export function program(name: ProgramName): string {
  const path = findProgram(name);
  if (!path) throw new Error(howToInstall(name));
  return path;
}
