import { sum } from '../driver/statistics.js';
import type { ProcessSample, Sample } from './record.js';

function overProcesses(field: keyof ProcessSample, unit = 1): (sample: Sample) => number {
  return ({ processes }) => sum(Object.values(processes).map((each) => each[field] ?? 0)) / unit;
}

/** A sample in four numbers, for the progress lines and the chart. */
export const TOTALS: readonly { title: string; of: (sample: Sample) => number }[] = [
  { title: 'Resident MB', of: overProcesses('residentBytes', 1e6) },
  { title: 'Live heap MB', of: overProcesses('heapBytes', 1e6) },
  { title: "Agent's descriptors", of: overProcesses('descriptors') },
  {
    title: "containerd's descriptors",
    of: ({ runtimeDescriptors }) => runtimeDescriptors.containerd ?? NaN,
  },
];
