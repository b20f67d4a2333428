import { isDeepStrictEqual } from 'node:util';
import { allContainers, type Pod } from '@caulk/pod-spec';
import { membersOf } from '../run/plan.js';
import type { Run } from '../run/run.js';
import { stopOf } from './scheduled.js';

/** Brings a run up to date with its pod on the API server. */
export function followPod(run: Run, pod: Pod): void {
  const { state, record } = run;
  if (!isDeepStrictEqual(pod, record.pod)) {
    const images = allContainers(pod).map(({ container }) => container.image);
    for (const [index, { container, slot }] of membersOf(record).entries()) {
      if (container.image === images[index]) continue;
      // The new image is not made to wait for the failures of the old one.
      state.holds.clearContainer(slot.name);
      state.updateSlot(slot.name, { backoffFrom: slot.current?.attempt ?? 0 });
    }
    state.update({ pod });
  }
  const stop = stopOf(pod, state.context.service.env.clock.now());
  if (stop) run.stop(stop);
}
