import { volumeStaged, volumeUnstaged, type VolumeView } from '@caulk/contracts';
import { KeyedQueue, type Scope, ScopedMap } from '@caulk/scope';
import type { Attempt, Context, CsiVolume } from './context.js';
import { Retries } from './retries.js';

/** What the pods that use one volume share, and how it is taken down when the last has gone. */
export interface Stage {
  readonly directory: string;
  readonly about: Pick<VolumeView, 'volume' | 'kind' | 'driver' | 'path'>;
  readonly isBlock: boolean;
  /** Absent for a CSI volume only if its record cannot be read. */
  readonly csi?: CsiVolume | undefined;
  undo(scope: Scope): Promise<void>;
}

interface Staging {
  stage: Stage;
  /** Anything but `staged` means that it may or may not be. */
  state: 'found' | 'mounting' | 'staged' | 'unstaging';
  /** It is from before the start, even if a pod has staged it again since. */
  wasFound: boolean;
  retries: Retries;
}

/** Each staging has a task of its own, so that it does not depend on the pod that made it. */
export class Stagings {
  readonly #context: () => Context;
  readonly #isUsed: (directory: string, wasFound: boolean) => boolean;
  readonly #all = new ScopedMap<string, Staging>(() => this.#context().inUseChanged());
  readonly #turns = new KeyedQueue<string>();

  constructor(context: () => Context, isUsed: (directory: string, wasFound: boolean) => boolean) {
    this.#context = context;
    this.#isUsed = isUsed;
  }

  get stages(): Stage[] {
    return [...this.#all.values()].map(({ stage }) => stage);
  }

  get views(): VolumeView[] {
    return [...this.#all.values()].map(({ stage, state, retries }) => ({
      ...stage.about,
      ...stage.csi,
      volumeMode: stage.isBlock ? 'Block' : 'Filesystem',
      state,
      message: state === 'unstaging' ? retries.failure : undefined,
    }));
  }

  /** One operation at a time for a volume. Only the wait for the turn is cancelled with `scope`. */
  async inTurn<T>(
    { scope, settling }: Pick<Attempt, 'scope' | 'settling'>,
    key: string,
    work: () => Promise<T>,
  ): Promise<T> {
    await using turn = settling.child('volume-turn');
    scope.throwIfAborted();
    const unhook = scope.onAbort(() => turn.end(scope.reason));
    turn.defer(unhook, 'listener');
    return await this.#turns.run(turn, key, () => {
      unhook();
      return work();
    });
  }

  /** In the volume's turn. From here on it will be undone, whatever becomes of `work`. */
  async stage(stage: Stage, work: () => Promise<void>): Promise<void> {
    const staging = this.#all.get(stage.directory) ?? this.add(stage, false);
    if (staging.state === 'staged') return;
    Object.assign(staging, { stage, state: 'mounting' });
    staging.retries.succeed();
    await work();
    staging.state = 'staged';
    this.#context().service.bus.publish(volumeStaged, stage.about);
  }

  /** The next pod stages it again. */
  doubt(directory: string): void {
    const staging = this.#all.get(directory);
    if (staging?.state === 'staged') staging.state = 'mounting';
  }

  add(stage: Stage, wasFound: boolean): Staging {
    const staging: Staging = { stage, state: 'found', wasFound, retries: new Retries() };
    this.#context().service.scope.task('staging', stage.directory, (scope) => {
      this.#all.set(scope, stage.directory, staging);
      return this.#undoOnceUnused(scope, staging);
    });
    return staging;
  }

  /** `isNews` says whose failure may have passed, so that it need not wait out its back-off. */
  wake(isNews: (stage: Stage) => boolean = () => false): void {
    for (const { stage, retries } of this.#all.values()) retries.wake(isNews(stage));
  }

  async #undoOnceUnused(scope: Scope, staging: Staging): Promise<void> {
    const { service, metrics } = this.#context();
    const {
      retries,
      stage: { directory },
    } = staging;
    const isUsed = (): boolean => this.#isUsed(directory, staging.wasFound);
    for (;;) {
      await retries.until(scope, () => !isUsed());
      try {
        await this.#turns.run(scope, directory, async (turn) => {
          if (isUsed()) return;
          const { stage } = staging;
          staging.state = 'unstaging';
          await metrics.timed('unmount_device', stage.about, () => stage.undo(turn));
          service.bus.publish(volumeUnstaged, stage.about);
          // Within the turn, so that the next pod finds no staging, and not one that is ending.
          scope.end();
        });
      } catch (error) {
        scope.throwIfAborted();
        if (retries.fail(scope, error)) {
          service.log.warn(`${directory} cannot be unstaged: ${retries.failure}. Still trying`);
        }
      }
    }
  }
}
