import { existsSync } from 'node:fs';
import type { TaskExit } from '@caulk/proto/containerd-events';
import { type Scope, ScopedMap } from '@caulk/scope';
import type { ExecEvents } from './exec-events.js';
import { OpenFifos } from './open-fifos.js';
import type { Tasks } from './tasks.js';

interface Kept {
  scope: Scope;
  fifos: OpenFifos;
  /** The streams with input. The last one ends the scope. */
  streams: ScopedMap<Scope, true>;
}

/**
 * containerd cuts an exec's input off when its output closes, which `sh -c 'cat >FILE'` does as it
 * starts. So the output's FIFOs are held open until the process has exited.
 */
export class OutputKeeper {
  readonly #scope: Scope;
  readonly #events: ExecEvents;
  readonly #tasks: Tasks;
  readonly #containers = new ScopedMap<string, Kept>();

  constructor(scope: Scope, events: ExecEvents, tasks: Tasks) {
    this.#scope = scope;
    this.#events = events;
    this.#tasks = tasks;
    scope.on(events, 'exited', ({ containerId, id }: TaskExit) =>
      this.#containers.get(containerId)?.fifos.release(id),
    );
    // A hold whose exit goes untold would keep its exec from ending.
    scope.on(events, 'lost', () => {
      for (const kept of [...this.#containers.values()]) kept.scope.end();
    });
  }

  /** Call before starting an exec that has input. It does nothing on another runtime. */
  async protect(stream: Scope, waiting: Scope, containerId: string): Promise<void> {
    const [directory] = await Promise.all([
      this.#tasks.fifoDirectory(waiting, containerId),
      this.#events.subscribe(waiting),
    ]).catch(() => []);
    waiting.throwIfAborted();
    if (!directory || !existsSync(directory) || this.#events.failure !== undefined) return;
    const kept = this.#containers.get(containerId) ?? this.#keep(containerId, directory);
    kept?.streams.set(stream, stream, true);
  }

  #keep(containerId: string, directory: string): Kept | undefined {
    const scope = this.#scope.child('exec-outputs');
    try {
      const streams = new ScopedMap<Scope, true>(() => streams.size === 0 && scope.end());
      const kept = { scope, streams, fifos: new OpenFifos(scope, directory) };
      this.#containers.set(scope, containerId, kept);
      return kept;
    } catch (error) {
      // Most commands keep their output open, and run well without.
      scope.report(error);
      scope.end();
      return undefined;
    }
  }
}
