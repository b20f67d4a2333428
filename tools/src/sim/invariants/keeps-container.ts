import { containerNameOf, nameOf } from '../actors/runtime/state.js';
import type { Invariant } from './invariant.js';
import { StopCauses } from './stop-causes.js';

export const keepsContainer: Invariant = {
  name: 'keeps-container',
  watch(world, fail) {
    const causes = new StopCauses(world);
    world.runtime.events.on('signalled', (container, signal) => {
      if (causes.of(container.sandbox, container).length > 0) return;
      fail(`${containerNameOf(container)} is wanted and healthy, and got ${signal}`);
    });
    world.runtime.events.on('sandboxStopping', (sandbox) => {
      if (causes.of(sandbox).length === 0)
        fail(`${nameOf(sandbox)} is wanted and healthy, and was stopped`);
    });
    return {};
  },
};
