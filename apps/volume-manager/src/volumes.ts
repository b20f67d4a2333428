import { EventEmitter } from 'node:events';
import { ScopedMap, type Scope, Wakeup } from '@caulk/scope';
import type { Context, Mounter } from './context.js';
import { CsiMounter } from './csi/index.js';
import type { Place } from './layout.js';
import { localBlockMounter, localMounter } from './local/index.js';
import { nfsMounter } from './nfs.js';
import { type Neighbours, PodVolume } from './pod-volume.js';

function mounterOf(context: Context, place: Place): Mounter {
  if (place.kind === 'csi') return new CsiMounter(context, place);
  if (place.kind === 'nfs') return nfsMounter(context, place);
  return (place.isBlock ? localBlockMounter : localMounter)(context, place);
}

/** Every volume that a pod wants or has, by its path in the pod's directory. */
export class Volumes implements Neighbours {
  readonly #context: () => Context;
  readonly #changes = new EventEmitter().setMaxListeners(0);
  readonly #byPath = new ScopedMap<string, PodVolume>(() => {
    if (this.#context().service.scope.aborted) return;
    this.#context().inUseChanged();
    this.#context().stagings.wake();
    this.changed();
  });

  constructor(context: () => Context) {
    this.#context = context;
  }

  get all(): PodVolume[] {
    return [...this.#byPath.values()];
  }

  ofPod(uid: string): PodVolume[] {
    return this.all.filter(({ mounter }) => mounter.place.uid === uid);
  }

  /** `wasFound` is for one that is on disk. */
  at(place: Place, wasFound: boolean): PodVolume {
    const context = this.#context();
    const path = context.layout.podVolume(place);
    const known = this.#byPath.get(path);
    if (known) {
      known.hasBegun ||= wasFound;
      return known;
    }
    const volume = new PodVolume(context, this, mounterOf(context, place), wasFound);
    context.service.scope.task('volume', `${place.uid}/${place.volume}`, async (scope) => {
      this.#byPath.set(scope, path, volume);
      await volume.live(scope);
      // It may have had a ReadWriteOncePod volume.
      for (const each of this.all) if (each.mounter.place.volume === place.volume) each.retryNow();
    });
    return volume;
  }

  /** By the name, as a volume that has not begun does not know its key. */
  holderBeside({ mounter: { place } }: PodVolume): PodVolume | undefined {
    return this.all.find(
      ({ hasBegun, mounter: { place: other, csi } }) =>
        hasBegun &&
        other.uid !== place.uid &&
        other.volume === place.volume &&
        other.kind === place.kind &&
        !csi?.inline,
    );
  }

  changed(): void {
    this.#changes.emit('change');
  }

  /** Resolves when the condition holds, or when the time is up. */
  async until(owner: Scope, timeoutMs: number, condition: () => boolean): Promise<void> {
    await using scope = owner.child('wait');
    const wakeup = new Wakeup();
    scope.on(this.#changes, 'change', wakeup.notify);
    const deadline = scope.clock.monotonic() + timeoutMs;
    while (
      !condition() &&
      (await wakeup.wait(scope, Math.max(0, deadline - scope.clock.monotonic())))
    );
  }
}
