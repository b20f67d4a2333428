import { join } from 'node:path';
import { type Env, hasCode } from '@caulk/env';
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
  env: Env,
  path: string,
  options: SocketTreeOptions,
): () => string[] {
  const makeRoot = (): void => env.disk.now.makeDirectory(path, 0o750);
  makeRoot();
  const root = new Directory(scope.child('directory', path), env, path, options.onSocket);
  // A directory's own watch says nothing of its removal while a socket in it is still bound.
  watchEntry(scope, env, path, () => root.scan());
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
  readonly #env: Env;
  readonly #path: string;
  readonly #onSocket: SocketTreeOptions['onSocket'];
  readonly #sockets = new Map<string, string>();
  readonly #directories = new Map<string, Directory>();
  #watching: Scope | undefined;
  #problem: string | undefined;

  constructor(scope: Scope, env: Env, path: string, onSocket: SocketTreeOptions['onSocket']) {
    this.#scope = scope;
    this.#env = env;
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
      this.#env.disk.watch(scope, this.#path, (name) => {
        if (name === undefined) this.scan();
        else this.#look(name);
      });
    } catch (error) {
      this.#note('watch', error);
    }
    earlier?.end();
  }

  #list(): string[] | undefined {
    try {
      return this.#env.disk.now.list(this.#path).map(({ name }) => name);
    } catch (error) {
      this.#note('list', error);
      return undefined;
    }
  }

  /** An event does not say what happened, so this compares the entry with what is known. */
  #look(name: string): void {
    if (name.startsWith('.')) return;
    const path = join(this.#path, name);
    let isDirectory: boolean;
    let incarnation: string | undefined;
    try {
      // A link to a socket counts. A link to a directory could lead in a circle.
      isDirectory = this.#env.disk.now.kindOf(path) === 'directory';
      incarnation = this.#env.sockets.incarnation(path);
    } catch (error) {
      this.#note('read', error);
      return;
    }
    this.#setSocket(name, incarnation);
    let directory = this.#directories.get(name);
    if (isDirectory) {
      directory ??= new Directory(
        this.#scope.child('directory', name),
        this.#env,
        path,
        this.#onSocket,
      );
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
    if (hasCode(error, 'ENOENT', 'ENOTDIR')) return;
    const mend = 'check its permissions and the fs.inotify limits';
    this.#problem = `cannot ${action} ${this.#path} (${messageOf(error)}): ${mend}`;
  }
}
