import type { Runtime } from '@caulk/cri';
import { type Image, ImageSpec } from '@caulk/proto/cri';
import { NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';

/** Undefined if the runtime has no image of this name. */
export async function imageIdOf(
  runtime: Runtime,
  name: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  const request = { image: ImageSpec.fromPartial({ image: name }), verbose: false };
  return (await runtime.image('imageStatus', request, { signal })).image?.id;
}

export interface PullBackoff {
  failures: number;
  /** On the monotonic clock. */
  until: number;
  failure: string;
}

/** What one run of a pod has to do with images. */
export interface RunImages {
  /** By image name. */
  backoffs: Map<string, PullBackoff>;
  /** The ID that each image name last stood for. */
  ids: Map<string, string>;
  /** An image that was found while the sandbox was made, for one use. */
  ahead?: { name: string; image: Image; foundAt: number } | undefined;
}

/** Keeps the clean-up from removing an image between its look-up and its container's creation. */
export class ImageUsage {
  readonly #runs = new ScopedMap<Scope, RunImages>();
  readonly #lookUps = new Set<Promise<unknown>>();
  #removal: Promise<unknown> | undefined;

  /** The record ends with `runScope`. */
  of(runScope: Scope): RunImages {
    const run: RunImages = this.#runs.get(runScope) ?? { backoffs: new Map(), ids: new Map() };
    this.#runs.set(runScope, runScope, run);
    return run;
  }

  heldIds(): Set<string> {
    return new Set([...this.#runs.values()].flatMap(({ ids }) => [...ids.values()]));
  }

  /** Runs a look-up that records what it finds. No removal overlaps it. */
  async lookUp<T>(scope: Scope, find: () => Promise<T>): Promise<T> {
    // The removal is a call with a deadline of its own.
    while (this.#removal) await scope.wait(Promise.allSettled([this.#removal]), NO_DEADLINE);
    const found = find();
    this.#lookUps.add(found);
    try {
      return await found;
    } finally {
      this.#lookUps.delete(found);
    }
  }

  /** Calls `remove` unless a run holds the image. Resolves true if it did. */
  async removeUnlessHeld(id: string, remove: () => Promise<unknown>): Promise<boolean> {
    while (this.#lookUps.size > 0) await Promise.allSettled(this.#lookUps);
    if (this.heldIds().has(id)) return false;
    try {
      await (this.#removal = remove());
      return true;
    } finally {
      this.#removal = undefined;
    }
  }
}
