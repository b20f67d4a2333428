import { cancelDrain, drain } from '@caulk/contracts';
import { retry } from '@caulk/scope';
import type { Fault } from './fault.js';
import { LONGEST_MESSAGE_DELAY_MS } from './messages.js';

export const drainNode: Fault = {
  name: 'drain',
  weight: 1,
  inject(world) {
    const { manifests, random, kernel } = world;
    if (manifests.drain) return;
    const interruption = { at: world.now, drainMs: random.pick([10_000, 60_000]) };
    manifests.drain = interruption;
    // Not in the fault's scope: the operator cancels the drain even if the faults end first.
    world.scope.task('drain', '', async (scope) => {
      const bus = await world.bus;
      kernel.trace.note('operator', `drains the node in ${interruption.drainMs / 1000} s`);
      await bus.request(drain, { timeoutMs: interruption.drainMs }).catch(() => undefined);
      // A copy of the request that came after the cancel would be a new drain.
      await scope.sleep(LONGEST_MESSAGE_DELAY_MS + random.between(100, 60_000));
      await retry(scope, { firstDelayMs: 500, maxDelayMs: 5_000 }, () =>
        bus.request(cancelDrain, null),
      );
      kernel.trace.note('operator', 'has cancelled the drain');
      manifests.drain = undefined;
      for (const spec of manifests.all.values()) manifests.interrupt(spec, interruption);
    });
  },
};
