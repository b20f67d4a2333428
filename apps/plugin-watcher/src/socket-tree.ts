import { lstatSync, mkdirSync, readdirSync, watch } from 'node:fs';
import { join } from 'node:path';
import { socketIncarnation } from '@caulk/grpc';
import { watchEntry } from '@caulk/plugin-client';
import { messageOf, type Scope } from '@caulk/scope';

export interface SocketTreeOptions {
  /** 0 turns the rescan off. */
  rescanPeriodMs: number;
  /** Called when a socket comes, is replaced or, without an incarnation, goes. */
  onSocket: (path: string, incarnation: string | undefined) => void;
}

/** Follows the sockets at any depth under `path`. Returns what lists the directories in trouble. */
export function watchSocketTree(
  scope: Scope,
  path: string,
  options: SocketTreeOptions,
): () => string[] {
  const makeRoot = (): unknown => mkdirSync(path, { recursive: true, mode: 0o750 });
  makeRoot();
  const root = new Directory(scope.child('directory', path), path, options.onSocket);
  // A directory's own watch says nothing of its removal while a socket in it is still bound.
  watchEntry(scope, path, () => root.scan());
  root.scan();
  if (options.rescanPeriodMs > 0) {
    scope.every(options.rescanPeriodMs, () => {
      makeRoot();
      root.scan();
    });
  }
  return () => root.problems();
}

/** One flat watch for each directory, as Node's recursive one takes a watch for each file. */
class Directory {
  readonly #scope: Scope;
  readonly #path: string;
  readonly #onSocket: SocketTreeOptions['onSocket'];
  readonly #sockets = new Map<string, string>();
  readonly #directories = new Map<string, Directory>();
  #watching: Scope | undefined;
  #problem: string | undefined;

  constructor(scope: Scope, path: string, onSocket: SocketTreeOptions['onSocket']) {
    this.#scope = scope;
    this.#path = path;
    this.#onSocket = onSocket;
  }

  /** Watches, then lists: what is made in between is seen twice, and nothing is missed. */
  scan(): void {
    this.#problem = undefined;
    this.#watch();
    const names = this.#list();
    // A directory that cannot be read is not an empty one.
    if (!names) return;
    for (const name of new Set([...this.#sockets.keys(), ...this.#directories.keys(), ...names])) {
      this.#look(name);
    }
  }

  problems(): string[] {
    const below = [...this.#directories.values()].flatMap((directory) => directory.problems());
    return this.#problem === undefined ? below : [this.#problem, ...below];
  }

  /** Anew each time, since the path may lead to another directory by now. */
  #watch(): void {
    const earlier = this.#watching;
    const scope = (this.#watching = this.#scope.child('watch'));
    try {
      const watcher = watch(this.#path, (_event, name) => {
        if (this.#scope.aborted) return;
        if (name === null) this.scan();
        else this.#look(name);
      });
      watcher.on('error', (error) => this.#note('watch', error));
      scope.defer(() => watcher.close(), 'watcher');
    } catch (error) {
      this.#note('watch', error);
    }
    earlier?.end();
  }

  #list(): string[] | undefined {
    try {
      return readdirSync(this.#path);
    } catch (error) {
      this.#note('list', error);
      return isGone(error) ? [] : undefined;
    }
  }

  /** An event does not say what happened, so this compares the entry with what is known. */
  #look(name: string): void {
    if (name.startsWith('.')) return;
    const path = join(this.#path, name);
    let isDirectory = false;
    let incarnation: string | undefined;
    try {
      // A link to a socket counts. A link to a directory could lead in a circle.
      isDirectory = lstatSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;
      incarnation = socketIncarnation(path);
    } catch (error) {
      this.#note('read', error);
      if (!isGone(error)) return;
    }
    this.#setSocket(name, incarnation);
    let directory = this.#directories.get(name);
    if (isDirectory) {
      directory ??= new Directory(this.#scope.child('directory', name), path, this.#onSocket);
      this.#directories.set(name, directory);
      directory.scan();
    } else if (directory) {
      this.#directories.delete(name);
      directory.#drop();
    }
  }

  #setSocket(name: string, incarnation: string | undefined): void {
    if (this.#sockets.get(name) === incarnation) return;
    if (incarnation === undefined) this.#sockets.delete(name);
    else this.#sockets.set(name, incarnation);
    this.#onSocket(join(this.#path, name), incarnation);
  }

  #drop(): void {
    for (const name of this.#sockets.keys()) this.#setSocket(name, undefined);
    for (const directory of this.#directories.values()) directory.#drop();
    this.#scope.end();
  }

  #note(action: string, error: unknown): void {
    if (isGone(error)) return;
    const mend = 'check its permissions and the fs.inotify limits';
    this.#problem = `cannot ${action} ${this.#path} (${messageOf(error)}): ${mend}`;
  }
}

function isGone(error: unknown): boolean {
  const { code } = error as NodeJS.ErrnoException;
  return code === 'ENOENT' || code === 'ENOTDIR';
}
