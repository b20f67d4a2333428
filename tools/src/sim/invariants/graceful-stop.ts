import type { StopContainerRequest } from '@caulk/proto/cri';
import { containerNameOf } from '../actors/runtime/state.js';
import type { Interruption } from '../manifests.js';
import type { Invariant } from './invariant.js';
import { StopCauses } from './stop-causes.js';

/** A step of the clock is measured by `/proc/uptime`, and so only to about this. */
const ROUNDING_MS = 60;

/**
 * No container gets SIGKILL without SIGTERM first, or before its grace period has passed since
 * there was cause to stop it. A power cut ends containers with no signal at all, and is not judged.
 */
export const gracefulStop: Invariant = {
  name: 'graceful-stop',
  watch(world, fail) {
    const causes = new StopCauses(world);
    const told = new Set<string>();
    world.kernel.events.on('callFaulted', ({ method, request }, { does }) => {
      const { containerId, timeout } = request as StopContainerRequest;
      // StopContainer answers only at the exit. So no agent can tell a call that the runtime sits on
      // from a signal that the container ignores.
      if (method === 'stopContainer' && timeout > 0n && does !== 'fail') told.add(containerId);
    });
    world.runtime.events.on('signalled', (container, signal) => {
      if (signal === 'SIGTERM') return void told.add(container.id);
      const name = containerNameOf(container);
      if (!told.has(container.id)) return fail(`${name} got SIGKILL without SIGTERM`);
      const graceMs = world.manifests.specOf(container.sandbox).graceSeconds * 1000;
      // A drain keeps its last third for critical pods, and its last second for the kills.
      const deadlineOf = ({ at, drainMs = Infinity, cutToMs = Infinity }: Interruption): number =>
        at + Math.min(graceMs, cutToMs, (drainMs * 2) / 3 - 1_000);
      const deadlines = causes.of(container.sandbox, container).map(deadlineOf);
      const earlyMs = Math.min(...deadlines) - world.now;
      if (deadlines.length > 0 && earlyMs > ROUNDING_MS)
        fail(`${name} got SIGKILL ${Math.round(earlyMs)} ms before its deadline`);
    });
    return {};
  },
};
