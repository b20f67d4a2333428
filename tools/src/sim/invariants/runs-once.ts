import { podsSnapshot } from '@caulk/contracts';
import { LABEL } from '@caulk/cri';
import { type Container, containerNameOf } from '../actors/runtime/state.js';
import { type PodSpec, SPEC_LABEL } from '../pod-specs.js';
import { Excuses } from './excuses.js';
import type { Invariant } from './invariant.js';

/** A container of a `Never` pod runs once, unless the operator has started the pod anew. */
export const runsOnce: Invariant = {
  name: 'runs-once',
  watch(world, fail) {
    const { runtime, manifests, events } = world;
    const excuses = new Excuses(manifests);
    const started = new Map<PodSpec, Map<string, Container>>();
    const runOf = ({ config }: Container): string | undefined => config.labels[LABEL.run];
    runtime.events.on('containerStarted', (container) => {
      const spec = manifests.specOf(container.sandbox);
      const { kind } = spec.containers.find(({ name }) => name === container.name) ?? {};
      if (spec.restartPolicy !== 'Never' || kind === 'sidecar') return;
      const earlier = started.get(spec)?.get(container.name);
      if (earlier) {
        // An evicted static pod starts again, and under its old number if the disk missed that.
        const wasEvicted =
          !spec.scheduled && manifests.interruptionsOf(spec).some(({ cutToMs }) => cutToMs);
        const anew =
          (runOf(earlier) !== runOf(container) ||
            (wasEvicted && earlier.sandbox !== container.sandbox)) &&
          (manifests.drain ?? excuses.claim(spec, runOf(container)));
        if (!anew) fail(`${containerNameOf(container)} has run before, and its policy is Never`);
        started.delete(spec);
      }
      started.set(
        spec,
        (started.get(spec) ?? new Map<string, Container>()).set(container.name, container),
      );
    });
    events.on('settled', () => {
      // What has left the runtime was of a run whose successor still waits.
      for (const containers of started.values()) {
        for (const [name, { id }] of containers)
          if (!runtime.containers.has(id)) containers.delete(name);
      }
    });
    return {
      /** The excuses end when the node settles, so a new run that still waits then claims its own now. */
      async unsettled() {
        const interrupted = [...started].filter(
          ([spec]) => manifests.interruptionsOf(spec).length > 0,
        );
        if (interrupted.length === 0) return [];
        const { pods } = await (await world.bus).fetch(podsSnapshot);
        for (const [spec, containers] of interrupted) {
          const view = pods.findLast(({ pod }) => pod.metadata.labels?.[SPEC_LABEL] === spec.id);
          const run = String(view?.run);
          const isNew = view && [...containers.values()].every((each) => runOf(each) !== run);
          if (isNew && excuses.claim(spec, run)) started.delete(spec);
        }
        return [];
      },
    };
  },
};
