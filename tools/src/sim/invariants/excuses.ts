import type { Interruption, Manifests } from '../manifests.js';
import type { PodSpec } from '../pod-specs.js';

/**
 * The agent may act on a removal long after the manifest is back. So each interruption of a pod
 * excuses one thing, whenever that comes, until the node has settled.
 */
export class Excuses {
  readonly #manifests: Manifests;
  readonly #spentOn = new WeakMap<Interruption, Map<PodSpec, unknown>>();

  constructor(manifests: Manifests) {
    this.#manifests = manifests;
  }

  /** The same `purpose` gets the same excuse again. */
  claim(
    spec: PodSpec,
    purpose: unknown,
    accepts: (excuse: Interruption) => boolean = () => true,
  ): Interruption | undefined {
    const all = this.#manifests.interruptionsOf(spec).filter(accepts);
    const spentOn = (excuse: Interruption): unknown => this.#spentOn.get(excuse)?.get(spec);
    const excuse =
      all.find((each) => spentOn(each) === purpose) ??
      all.find((each) => spentOn(each) === undefined);
    if (excuse)
      this.#spentOn.set(
        excuse,
        (this.#spentOn.get(excuse) ?? new Map<PodSpec, unknown>()).set(spec, purpose),
      );
    return excuse;
  }
}
