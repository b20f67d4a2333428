import { basename, dirname } from 'node:path';
import { type Disk, hasCode } from '@caulk/env';
import { messageOf, type Scope } from '@caulk/scope';

/**
 * The watches of one scan. Each scan makes its own before it looks, because a watch goes silent
 * when its directory is replaced, and the new directory may even have the old one's inode.
 */
export class Watches {
  /** Why a directory could not be watched. Changes there show only at the next rescan. */
  failure: string | undefined;
  readonly #scope: Scope;
  readonly #disk: Disk;
  readonly #notify: () => void;
  readonly #watched = new Map<string, { all: boolean; names: Set<string> }>();

  constructor(scope: Scope, disk: Disk, notify: () => void) {
    this.#disk = disk;
    this.#scope = scope;
    this.#notify = notify;
  }

  /** Hears of anything that happens in a directory. */
  contentsOf(directory: string): void {
    const interest = this.#watch(directory);
    if (interest) interest.all = true;
  }

  /** Hears when `path` is written, replaced, removed or made, even if its directory is missing. */
  entry(path: string): void {
    const directory = dirname(path);
    if (directory === path) return;
    const interest = this.#watch(directory);
    if (interest) {
      interest.names.add(basename(path));
    } else {
      this.entry(directory);
      // It may have been made before the watch above it was.
      this.#watch(directory)?.names.add(basename(path));
    }
  }

  #watch(directory: string): { all: boolean; names: Set<string> } | undefined {
    const existing = this.#watched.get(directory);
    if (existing) return existing;
    // An event about the directory itself comes under its own name.
    const interest = { all: false, names: new Set([basename(directory)]) };

    try {
      this.#disk.watch(this.#scope, directory, (name) => {
        if (interest.all || !name || interest.names.has(name)) this.#notify();
      });
    } catch (error) {
      if (hasCode(error, 'ENOSPC', 'EMFILE')) this.failure = messageOf(error);
      return undefined;
    }

    this.#watched.set(directory, interest);
    return interest;
  }
}
