import { describe, expect, test } from 'vitest';
import { requireProbeRate } from '../src/bench/compare/probes.js';
import { compare, renderComparison } from '../src/bench/compare/report.js';
import { chosen } from '../src/bench/driver/options.js';
import { judgeGrowth } from '../src/bench/scale/growth.js';
import { drawChart } from '../src/bench/soak/chart.js';
import { judgeCounts, judgeMemory } from '../src/bench/soak/verdict.js';

const none = () => 0;

/** 80 samples, 200 operations and 5 pods apart. Each function gives what to add at a sample. */
function recordOf({
  heap = none,
  code = none,
  podsEach = 5,
  resident = none,
  own = none,
  runtime = none,
  timers = none,
}) {
  const samples = Array.from({ length: 80 }, (_, at) => ({
    seconds: 15 * (at + 1),
    operations: 200 * (at + 1),
    pods: podsEach * (at + 1),
    processes: {
      caulk: {
        heapBytes: 20e6 + heap(at) + code(at),
        codeBytes: 3e6 + code(at),
        residentBytes: 90e6 + resident(at),
        descriptors: 40 + own(at),
      },
    },
    runtimeDescriptors: { containerd: 300 + runtime(at) },
    census: { 'pod-runner run': 35, ...(timers(at) && { 'stream-proxy timer': timers(at) }) },
  }));
  return { agent: 'caulk', samples, leftovers: [], failed: 0, firstFailures: [] };
}

const growing = (record) =>
  [...judgeCounts(record), ...judgeMemory(record)]
    .filter(({ grows }) => grows)
    .map(({ what }) => what);

describe("the soak's verdict", () => {
  const once = (at) => Number(at >= 45);

  test.each([
    ['caulk: descriptors', { own: once }],
    ['containerd: descriptors', { runtime: once }],
    ['stream-proxy timer: census', { timers: once }],
    ['caulk: heap for each operation', { heap: (at) => at * 200 * 101, podsEach: 20 }],
    ['caulk: heap for each pod', { heap: (at) => at * 11_000, podsEach: 1 }],

    // The pace of the kubelet's reported leak: 1.7 MB in ten minutes.
    ['caulk: resident size', { resident: (at) => (at * 1.7e6) / 40 }],
  ])('names %s', (what, leak) => {
    expect(growing(recordOf(leak))).toEqual([what]);
  });

  test('warm-up, compiled code, counts that flicker and a single step in size are no growth', () => {
    const record = recordOf({
      heap: (at) => Math.min(at, 20) * 1e5 + at * 200 * 99 + (at === 78 ? 9e6 : 0),
      code: (at) => at * 1e5,
      podsEach: 20,
      resident: (at) => Math.min(at, 20) * 1e6 + once(at) * 3e6,
      own: (at) => Math.min(at, 10) + Number(at === 79) - 2 * Number(at === 25),
      timers: (at) => Number(at % 7 === 2),
    });
    expect(growing(record)).toEqual([]);
  });

  test('a node that refuses the work does not pass as flat', () => {
    const record = { ...recordOf({}), failed: 1, firstFailures: ['exec: refused'] };
    expect(growing(record)).toEqual(['failed operations']);
  });

  test('one mount that is left fails it', () => {
    const record = { ...recordOf({}), leftovers: ['mount /var/lib/kubelet/plugins/x'] };
    expect(growing(record)).toEqual(['mounts, records and claims left']);
  });

  test('a run in which no pod came and went does not pass', () => {
    expect(growing(recordOf({ podsEach: 0 }))).toEqual(['caulk: heap for each pod']);
  });

  test('too few samples are refused', () => {
    const record = recordOf({});
    expect(() => growing({ ...record, samples: record.samples.slice(0, 3) })).toThrow('longer');
  });
});

test('the chart has a line for each agent in each panel, and ends it with its value', () => {
  const kubelet = { ...recordOf({ own: (at) => at * 10 }), agent: 'kubelet' };
  const svg = drawChart([kubelet, recordOf({})]);
  expect(svg.match(/<polyline/g)).toHaveLength(8);
  expect(svg).toContain('>830</text>');
  expect(svg).not.toContain('NaN');
});

test('the table says which targets are met, in both directions', () => {
  const samples = new Map([
    ['kubelet', { start: [400, 500, 900], output: [100] }],
    ['caulk', { start: [100, 460, 480], output: [120] }],
  ]);
  const [, , start, output] = renderComparison(compare(samples)).split('\n');
  expect(start).toMatch(/500 \(450–700\) +\| 460 \(280–470\) +\| 0.92 +\| ≤ 0.9, MISSED/);
  expect(output).toMatch(/1.20 +\| ≥ 1.2, met/);
});

test('only a target that was itself rounded is met by rounding', () => {
  const met = (caulk) =>
    compare(
      new Map([
        ['kubelet', { edit: [1000], exec: [1000] }],
        ['caulk', caulk],
      ]),
    ).map((row) => row.met);
  expect(met({ edit: [44], exec: [901] })).toEqual([true, false]);
  expect(met({ edit: [46], exec: [900] })).toEqual([false, true]);
});

test('probes that are too few, or that fail, give no figure', () => {
  const before = { seconds: 5, answered: 500, succeeded: 400 };
  const check = (answered, succeeded) => () =>
    requireProbeRate(before, { seconds: 15, answered, succeeded }, 110);
  expect(check(1590, 1510)).not.toThrow();
  expect(check(1400, 1500)).toThrow('answered: 90.0 probes a second');
  expect(check(1600, 400)).toThrow('succeeded: 0.0 probes a second');
});

test('growth is held against the runtime alone where that is measured, or else the size', () => {
  const costs = (run, stop) => ({
    'all run, ms': run,
    'all run, the runtime alone, ms': run > 900 ? 1200 : 100,
    'all stop, ms': stop,
    'all stop, the runtime alone, ms': run > 900 ? 800 : 100,
  });
  const usual = [{ ...costs(500, 100), 'memory, MB': 10 }, costs(100, 100), costs(90, 100)];
  const rows = judgeGrowth(usual, { ...costs(1100, 900), 'memory, MB': 101 });
  expect(rows.map((row) => row.slice(3).join(' '))).toEqual([
    '11.0 ≤ 12.0, met',
    '12.0 ',
    '9.0 ≤ 8.0, MISSED',
    '8.0 ',
    '10.1 ≤ 10.0, MISSED',
  ]);
});

test('an unknown name in a flag is refused, with those that there are', () => {
  expect(() => chosen('only', 'idle,exce', ['idle', 'exec'])).toThrow(
    '--only does not know "exce": choose from idle, exec',
  );
});
