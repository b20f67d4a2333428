import { isDeepStrictEqual } from 'node:util';
import type { Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import type { RunState } from './state.js';

function projectedPart({ metadata: { labels, annotations } }: Pod): object {
  return { labels, annotations };
}

/** Keeps the pod's volumes current, and starts anew when what they show of the pod has changed. */
export async function keepSupplied(scope: Scope, state: RunState): Promise<never> {
  for (;;) {
    const { pod } = state.record;
    const shown = projectedPart(pod);
    const task = scope.task('volumes', '', (own) =>
      state.context.host.keepVolumesCurrent(own, pod),
    );
    await state.until(scope, () => !isDeepStrictEqual(projectedPart(state.record.pod), shown));
    await task.close();
  }
}
