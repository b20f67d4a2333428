import { loadConfig } from '@caulk/service';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { graceSecondsFor, mustWait, rank } from '../../src/eviction/evict.js';
import { FASTEST_MS, pauseMs, SLOWEST_MS } from '../../src/eviction/pace.js';
import { limitsOf } from '../../src/eviction/storage-limits.js';
import { dueAmong, nextBreaches, thresholdsOf } from '../../src/eviction/thresholds.js';
import { box, scheduledPod, wanted } from '../run/records.js';

const MIB = 2 ** 20;
const thresholdsWith = (...flags) => thresholdsOf(loadConfig(flags, {}).config);
const DEFAULTS = Object.fromEntries(thresholdsWith().map((each) => [each.signal, each]));
const [MEMORY, DISK] = [DEFAULTS['memory.available'], DEFAULTS['nodefs.available']];
const SOFT = { ...MEMORY, graceMs: 60_000 };

describe('thresholds', () => {
  test.for([
    [
      [],
      'memory<100Mi allocatableMemory<100Mi nodefs<10% nodefs.inodesFree<5% imagefs<15% imagefs.inodesFree<5%',
    ],
    [['--eviction-hard=memory.available<1Gi'], 'memory<1Gi allocatableMemory<1Gi'],
    [['--eviction-hard=nodefs.available<0%,imagefs.available<100%'], ''],
    [['--eviction-hard='], ''],
  ])('of %j', ([flags, expected]) => {
    const shown = thresholdsWith(...flags).map(({ signal, below }) => `${signal}<${below}`);
    expect(shown.join(' ').replaceAll('.available', '')).toBe(expected);
  });

  /** Whether it is due at each reading, which are 40 s apart. */
  function dueAt(threshold, mibs) {
    let breaches = [];
    return mibs.map((mib, index) => {
      const signals = { [threshold.signal]: { available: mib * MIB, capacity: 1000 * MIB } };
      breaches = nextBreaches(breaches, [threshold], signals, index * 40_000);
      return dueAmong(breaches, index * 40_000).length;
    });
  }

  test('a soft one must be met for all of its grace period', () => {
    expect(dueAt(SOFT, [99, 99, 100, 99, 99, 99])).toEqual([0, 0, 0, 0, 0, 1]);
  });

  test('one that is met stays so until the minimum reclaim is free', () => {
    expect(dueAt({ ...DISK, reclaim: '5%' }, [120, 99, 149, 150, 120])).toEqual([0, 1, 1, 0, 0]);
  });
});

describe('the victim', () => {
  const using = (name, mib, request = 0, spec = {}) => {
    const amount = `${request}Mi`;
    const resources = { requests: { memory: amount, 'ephemeral-storage': amount } };
    const pod = scheduledPod(name, { containers: [box('app', { resources })], ...spec });
    return { pod, usage: mib * MIB };
  };
  const order = (threshold, all) =>
    rank(threshold, 1000 * MIB, all).map(({ pod }) => pod.metadata.name);

  test('is past its request, then of the lowest priority, then furthest past', () => {
    const all = [
      using('within', 900, 1000, { priority: -5 }),
      using('important', 500, 0, { priority: 10 }),
      using('little', 210, 200),
      using('much', 100, 10),
      using('critical', 999, 0, { priority: 2_000_000_000 }),
      { pod: wanted('static').pod, usage: 999 * MIB },
    ];
    for (const threshold of [MEMORY, DISK])
      expect(order(threshold, all)).toEqual(['much', 'little', 'important', 'within']);
  });

  test('for a disk is none that has next to none of it', () => {
    expect(order(DISK, [using('idle', 0.5), using('writer', 2)])).toEqual(['writer']);
  });

  test.for([
    [MEMORY, -1, 1],
    [SOFT, 0, 1],
    [SOFT, 10, 10],
    [SOFT, 99, 30],
    [SOFT, -1, 30],
  ])('has its grace period: %#', ([threshold, evictionMaxPodGracePeriod, seconds]) => {
    expect(graceSecondsFor(threshold, scheduledPod('p'), { evictionMaxPodGracePeriod })).toBe(
      seconds,
    );
  });

  test.for([
    ['is waited for', MEMORY, { isStopping: true, deadline: 1_000 }, true],
    [
      'of a long soft eviction holds a soft one up',
      SOFT,
      { isStopping: true, deadline: 60_000 },
      true,
    ],
    [
      'of a long soft eviction holds no hard one up',
      MEMORY,
      { isStopping: true, deadline: 60_000 },
      false,
    ],
    [
      'whose files are being deleted holds the disk up',
      DISK,
      { resource: 'inodes', deadline: 0 },
      true,
    ],
    [
      'whose files are being deleted holds no memory up',
      MEMORY,
      { resource: 'inodes', deadline: 0 },
      false,
    ],
    ['that is stuck is given up', MEMORY, { isStopping: true, deadline: -31_000 }, false],
  ])('%s', ([, threshold, leaving, expected]) => {
    expect(mustWait(threshold, [leaving], 0)).toBe(expected);
  });
});

test('memory is read again before its margin can be used up, and rarely while that is wide', () => {
  fc.assert(
    fc.property(fc.nat(2 ** 31 - 1), fc.nat(10 * MIB), (margin, fell) => {
      const pause = pauseMs('memory', margin, fell);
      return pause === FASTEST_MS || pause * fell < margin;
    }),
    { seed: 1 },
  );
  expect(pauseMs('memory', 8000 * MIB, 0)).toBe(SLOWEST_MS);
});

test('a critical pod is held to its storage limits only if it is static', () => {
  const spec = {
    priorityClassName: 'system-node-critical',
    priority: 2_000_001_000,
    volumes: [{ name: 'data', emptyDir: { sizeLimit: '1Mi' } }],
  };
  expect(limitsOf(scheduledPod('p', spec), undefined, true)).toEqual([]);
  expect(limitsOf(wanted('p', spec).pod, undefined, true)).toMatchObject([{ bytes: MIB }]);
});
