import { formatCpuList, parseCpuList } from '@caulk/service';
import { type Container, containerNameOf } from '../actors/runtime/state.js';
import { MACHINE } from '../env/machine.js';
import { PINNED_CPU } from '../pod-specs.js';
import type { Invariant } from './invariant.js';

/** Such a container is the only kind that is told that it has no quota. */
export function exclusiveCpusOf({ config }: Container): number[] {
  const { cpuQuota, cpusetCpus = '' } = config.linux?.resources ?? {};
  return (cpuQuota === -1n && parseCpuList(cpusetCpus)) || [];
}

/** A pinned container has as many CPUs as it asks for, and every other keeps off them. */
export const pinsConverge: Invariant = {
  name: 'pins-converge',
  watch: ({ runtime, manifests, config }) => ({
    unsettled() {
      if (config.cpuManagerPolicy !== 'static') return [];
      const taken = runtime.running.flatMap(exclusiveCpusOf);
      return runtime.running.flatMap((container) => {
        const milliCpu = manifests.specOf(container.sandbox).pinned
          ? (PINNED_CPU[container.name] ?? 0)
          : 0;
        const cpus = parseCpuList(container.config.linux?.resources?.cpusetCpus ?? '') ?? [];
        const isRight =
          milliCpu >= 1000
            ? exclusiveCpusOf(container).length === milliCpu / 1000 && !cpus.includes(0)
            : cpus.includes(0) &&
              cpus.every((id) => !taken.includes(id) && id < MACHINE.cpuCount());
        return isRight
          ? []
          : `${containerNameOf(container)} runs on the CPUs "${formatCpuList(cpus)}"`;
      });
    },
  }),
};
