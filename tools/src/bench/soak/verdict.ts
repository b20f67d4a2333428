import { median, slope } from '../driver/statistics.js';
import { figure } from '../driver/table.js';
import type { Sample, SoakRecord } from './record.js';

const WARM_UP_SHARE = 0.25;
/** Each is held to all of the heap's growth, as a sample cannot tell whose it is. */
const HEAP_BOUNDS = [
  { unit: 'operation', maxBytes: 100, done: ({ operations }: Sample) => operations },
  { unit: 'pod', maxBytes: 3_000, done: ({ pods }: Sample) => pods },
];
/** Under 20 minutes' quarters, this is less than half the pace of the kubelet's reported leak. */
const RESIDENT_STEP_BYTES = 250_000;
const FEWEST_SAMPLES = 4;

export interface Finding {
  what: string;
  trend: string;
  grows: boolean;
}

function parts(values: readonly number[], count: number): number[][] {
  const edge = (part: number): number => Math.round((values.length * part) / count);
  return Array.from({ length: count }, (_, part) => values.slice(edge(part), edge(part + 1)));
}

/** Counts flicker, with a poll in flight or a file closed when idle. Growth lifts even the lowest. */
function countTrend(what: string, values: number[]): Finding {
  const [early = [], , late = []] = parts(values, 3);
  const [first, last] = [Math.ceil(median(early)), Math.min(...late)];
  return { what, trend: `${first} → ${last}`, grows: last > first };
}

/** Without compiled code, which grows for hours as V8 finds more of the program worth optimising. */
function heapTrends(name: string, samples: Sample[]): Finding[] {
  return HEAP_BOUNDS.flatMap(({ unit, maxBytes, done }) => {
    const points = samples.flatMap((sample): [number, number][] => {
      const { heapBytes, codeBytes = 0 } = sample.processes[name] ?? {};
      return heapBytes === undefined ? [] : [[done(sample), heapBytes - codeBytes]];
    });
    if (points.length === 0) return [];
    const retained = slope(points);
    const trend = `${figure(retained)} bytes, of at most ${figure(maxBytes)}`;
    // With none done there is no slope, and nothing has been shown.
    return { what: `${name}: heap for each ${unit}`, trend, grows: !(retained <= maxBytes) };
  });
}

function residentTrend(what: string, values: number[]): Finding {
  const quarters = parts(values, 4).map(median);
  const steps = quarters.slice(1).map((bytes, index) => bytes - (quarters[index] ?? NaN));
  const trend = `${quarters.map((bytes) => (bytes / 1e6).toFixed(1)).join(' → ')} MB`;
  return { what, trend, grows: steps.every((step) => step > RESIDENT_STEP_BYTES) };
}

function afterWarmUp({ samples }: SoakRecord): Sample[] {
  const warm = samples.slice(Math.floor(samples.length * WARM_UP_SHARE));
  if (warm.length >= FEWEST_SAMPLES) return warm;
  throw new Error(`a trend needs ${FEWEST_SAMPLES} samples after warm-up: soak for longer`);
}

function namesIn(samples: Sample[], part: (sample: Sample) => object): string[] {
  return [...new Set(samples.flatMap((sample) => Object.keys(part(sample))))];
}

/** Leftovers, descriptors and the census, which need no long run to be exact. */
export function judgeCounts(record: SoakRecord): Finding[] {
  const samples = afterWarmUp(record);
  const trends = (suffix: string, part: (sample: Sample) => Record<string, number>): Finding[] =>
    namesIn(samples, part).map((name) =>
      countTrend(
        `${name}: ${suffix}`,
        samples.map((sample) => part(sample)[name] ?? 0),
      ),
    );
  const census = trends('census', (sample) => sample.census);
  const grown = census.filter(({ grows }) => grows);
  const { failed, firstFailures, leftovers } = record;
  return [
    {
      what: 'failed operations',
      trend: [failed, ...firstFailures.slice(0, 1)].join(', such as '),
      grows: failed > 0,
    },
    {
      what: 'mounts, records and claims left',
      trend: [leftovers.length, ...leftovers.slice(0, 1)].join(', such as '),
      grows: leftovers.length > 0,
    },
    ...trends('descriptors', ({ processes, runtimeDescriptors }) => ({
      ...Object.fromEntries(Object.entries(processes).map(([name, of]) => [name, of.descriptors])),
      ...runtimeDescriptors,
    })),
    ...grown,
    { what: 'census', trend: `${grown.length} of ${census.length} kinds grow`, grows: false },
  ];
}

export function judgeMemory(record: SoakRecord): Finding[] {
  const samples = afterWarmUp(record);
  return namesIn(samples, ({ processes }) => processes).flatMap((name) => {
    const sizes = samples.flatMap(({ processes }) => processes[name]?.residentBytes ?? []);
    return [...heapTrends(name, samples), residentTrend(`${name}: resident size`, sizes)];
  });
}
