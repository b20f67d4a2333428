import { LABEL } from '@caulk/cri';
import { type Container, containerNameOf } from '../actors/runtime/state.js';
import type { PodSpec } from '../pod-specs.js';
import { Excuses } from './excuses.js';
import type { Invariant } from './invariant.js';

/** A container of a `Never` pod runs once, unless the operator has started the pod anew. */
export const runsOnce: Invariant = {
  name: 'runs-once',
  watch({ runtime, manifests, events }, fail) {
    const excuses = new Excuses(manifests);
    const started = new Map<PodSpec, Map<string, Container>>();
    const runOf = ({ config }: Container): string | undefined => config.labels[LABEL.run];
    runtime.events.on('containerStarted', (container) => {
      const spec = manifests.specOf(container.sandbox);
      const { kind } = spec.containers.find(({ name }) => name === container.name) ?? {};
      if (spec.restartPolicy !== 'Never' || kind === 'sidecar') return;
      const earlier = started.get(spec)?.get(container.name);
      if (earlier) {
        const anew =
          runOf(earlier) !== runOf(container) &&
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
    return {};
  },
};
