import { closeSync, constants, existsSync, openSync, readdirSync, watch } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';

const OUTPUTS = ['stdout', 'stderr'];
const FIFO_NAME = /^(.+)-std(?:in|out|err)$/;

function watchDirectory(scope: Scope, path: string, onEntry: (name: string) => void): void {
  const watcher = watch(path, (event, name) => {
    if (event === 'rename' && name !== null && !scope.aborted) onEntry(name);
  });
  watcher.on('error', () => scope.end());
  scope.defer(() => watcher.close(), 'watcher');
}

/** The output FIFOs of one exec. All is synchronous, as it must be done before the process starts. */
class ExecFifos {
  execId: string | undefined;
  readonly scope: Scope;
  readonly #directory: string;
  readonly #watching: Scope;
  readonly #missing = new Set(OUTPUTS);

  constructor(parent: Scope, directory: string) {
    this.scope = parent.child('exec-output');
    this.#directory = directory;
    this.#watching = this.scope.child('watch');
    this.#unlessGone(() => watchDirectory(this.#watching, directory, () => this.open()));
    this.open();
  }

  open(): void {
    if (this.#watching.aborted) return;
    this.#unlessGone(() => {
      const names = readdirSync(this.#directory);
      this.execId ??= FIFO_NAME.exec(names[0] ?? '')?.[1];
      if (this.execId === undefined) return;
      // The input's FIFO is made first, so an exec that lacks it now has no input to lose.
      if (!existsSync(join(this.#directory, `${this.execId}-stdin`))) {
        this.scope.end();
        return;
      }
      for (const output of this.#missing) {
        const name = `${this.execId}-${output}`;
        if (!names.includes(name)) continue;
        const flags = constants.O_RDWR | constants.O_NONBLOCK;
        const descriptor = openSync(join(this.#directory, name), flags);
        this.scope.defer(
          () => closeSync(descriptor),
          'file',
          () => descriptor,
        );
        this.#missing.delete(output);
      }
      if (this.#missing.size === 0) this.#watching.end();
    });
  }

  #unlessGone(step: () => void): void {
    try {
      step();
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ENOENT') this.scope.report(error);
      this.scope.end();
    }
  }
}

/** Keeps open the outputs of each exec that begins in one container, from when the runtime makes them. */
export class OpenFifos {
  readonly #scope: Scope;
  readonly #directory: string;
  /** By the name of each exec's directory, until that goes. Those from before are left alone. */
  readonly #known = new Map<string, ExecFifos | undefined>();

  constructor(scope: Scope, directory: string) {
    this.#scope = scope;
    this.#directory = directory;
    watchDirectory(scope, directory, (name) => this.#look(name));
    for (const name of readdirSync(directory)) this.#known.set(name, undefined);
  }

  release(execId: string): void {
    const find = (): ExecFifos | undefined =>
      [...this.#known.values()].find((fifos) => fifos?.execId === execId);
    // The word of an exit can overtake that of its FIFOs, which nothing would then let go.
    if (!find() && existsSync(this.#directory)) {
      for (const name of readdirSync(this.#directory)) if (!this.#known.has(name)) this.#look(name);
      for (const fifos of this.#known.values()) fifos?.open();
    }
    find()?.scope.end();
  }

  #look(name: string): void {
    const path = join(this.#directory, name);
    if (!existsSync(path)) {
      this.#known.get(name)?.scope.end();
      this.#known.delete(name);
    } else if (!this.#known.has(name)) {
      this.#known.set(name, new ExecFifos(this.#scope, path));
    }
  }
}
