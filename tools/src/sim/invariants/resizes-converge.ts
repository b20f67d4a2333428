import { isDeepStrictEqual } from 'node:util';
import { milliValue, wholeValue } from '@caulk/pod-spec';
import type { ApiPod } from '../cluster/index.js';
import { MACHINE } from '../env/machine.js';
import type { Invariant } from './invariant.js';

function allocatedMilliCpu({ pod }: ApiPod): bigint {
  return milliValue(
    pod.status?.containerStatuses?.find(({ name }) => name === 'main')?.allocatedResources?.cpu,
  );
}

/** A container has what its status says, and that is its spec unless the node lacks the room. */
export const resizesConverge: Invariant = {
  name: 'resizes-converge',
  watch: ({ cluster, runtime, manifests }) => ({
    unsettled: () =>
      (cluster?.unfinished ?? []).flatMap((held, _, all) => {
        const { spec, pod } = held;
        const container = runtime.running.find(
          ({ name, sandbox }) => name === 'main' && manifests.specOf(sandbox) === spec,
        );
        if (!container || !spec.scheduled.resizePolicy) return [];
        const wanted = pod.spec.containers.find(({ name }) => name === 'main')?.resources;
        const shown = pod.status?.containerStatuses?.find(({ name }) => name === 'main')?.resources;
        const { cpuShares, memoryLimitInBytes } = container.config.linux?.resources ?? {};
        if (
          cpuShares !== (milliValue(shown?.requests?.cpu) * 1024n) / 1000n ||
          memoryLimitInBytes !== wholeValue(shown?.limits?.memory)
        )
          return `${spec.id} shows ${JSON.stringify(shown)}, and has ${cpuShares ?? 0n} shares and ${memoryLimitInBytes ?? 0n} bytes`;
        const others = all.reduce(
          (sum, each) => sum + (each === held ? 0n : allocatedMilliCpu(each)),
          0n,
        );
        const asked = milliValue(wanted?.requests?.cpu);
        const lacksRoom =
          asked > allocatedMilliCpu(held) && others + asked > MACHINE.cpuCount() * 1000;
        const conditions = (pod.status?.conditions ?? [])
          .filter(({ type }) => type.startsWith('PodResize'))
          .map(({ type }) => type);
        const isDone = isDeepStrictEqual(shown?.requests, wanted?.requests);
        const isRight = lacksRoom
          ? conditions.join() === 'PodResizePending'
          : isDone && conditions.length === 0;
        return isRight
          ? []
          : `${spec.id} wants ${JSON.stringify(wanted?.requests)}, shows ${JSON.stringify(shown?.requests)}, and has the conditions [${conditions.join()}]`;
      }),
  }),
};
