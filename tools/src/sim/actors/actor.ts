import type { Env } from '@caulk/env';
import { messageOf, type Scope } from '@caulk/scope';
import { envOf } from '../env/index.js';
import type { Process } from '../env/process.js';
import type { World } from '../world.js';

const RESTART_MS = { least: 20, most: 3_000 };

/** A program of the node. It is started at each boot, and again whenever it dies. */
export interface Actor {
  name: string;
  kind: 'service' | 'runtime' | 'plugin';
  /** Resolves once it has started. */
  start(process: Process, env: Env, world: World): Promise<void>;
}

/** Keeps one actor running, as systemd would. */
export class Unit {
  readonly actor: Actor;
  process: Process | undefined;
  readonly #world: World;
  #holds = 0;

  constructor(world: World, actor: Actor) {
    this.#world = world;
    this.actor = actor;
    this.#startSoon();
  }

  /** Should it die, it is not started until `scope` closes. */
  holdDown(scope: Scope): void {
    this.#holds++;
    scope.defer(() => {
      this.#holds--;
      this.#startSoon();
    });
  }

  #startSoon(): void {
    const { kernel } = this.#world;
    kernel.scheduler.after(kernel.random.between(RESTART_MS.least, RESTART_MS.most), () => {
      if (this.process || this.#holds > 0) return;
      const process = (this.process = kernel.spawn(this.actor.name));
      kernel.trace.note(process.name, 'starts');
      process.onDeath(() => {
        this.process = undefined;
        this.#startSoon();
      });
      this.actor.start(process, envOf(process), this.#world).catch((error: unknown) => {
        if (!process.alive || process.scope.aborted) return;
        kernel.trace.note(process.name, `cannot start: ${messageOf(error)}`);
        this.#world.events.emit('startFailed', this.actor, error);
        process.kill();
      });
    });
  }
}
