import { nameOf } from '../actors/runtime/state.js';
import type { Invariant } from './invariant.js';

const SANDBOXES = { most: 12, withinMs: 10_000 };
const MOST_STEPS_IN_A_SECOND = 20_000;

export const backsOff: Invariant = {
  name: 'backs-off',
  watch(world, fail) {
    const { scheduler } = world.kernel;
    const starts = new Map<string, number[]>();
    world.runtime.events.on('sandboxStarted', (sandbox) => {
      const { id } = world.manifests.specOf(sandbox);
      const recent = [...(starts.get(id) ?? []), world.now].filter(
        (at) => world.now - at < SANDBOXES.withinMs,
      );
      starts.set(id, recent);
      if (recent.length > SANDBOXES.most)
        fail(
          `${nameOf(sandbox)} is the pod's ${recent.length}th sandbox in ${SANDBOXES.withinMs} ms`,
        );
    });
    let mark = { at: 0, steps: 0 };
    return {
      afterStep() {
        const { now, steps } = scheduler;
        if (now - mark.at > 1_000) mark = { at: now, steps };
        if (steps - mark.steps > MOST_STEPS_IN_A_SECOND)
          fail('something is in a busy loop: see it with --verbose');
      },
    };
  },
};
