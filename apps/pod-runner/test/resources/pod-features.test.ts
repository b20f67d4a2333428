import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { containerResources } from '../../src/cri/resources.js';
import { freeRange, idPoolOf } from '../../src/resources/user-namespace.js';
import { findKey } from '../../src/resources/volumes/env-file.js';
import { box, scheduledPod } from '../run/records.js';
import { GIB, nodeWith } from './support.js';

describe('an env file', () => {
  test.for([
    ['A=1\nKEY=a=b\nKEY=2\n', 'a=b'],
    ['# KEY=1\r\n\r\n  KEY = 2 \r\n', '2'],
    ['\uFEFFKEY=1', '1'],
    ['KEY=one \\\n  two\n', 'one two'],
    ['KEY=\n', ''],
    ['KEYS=1\n', undefined],
  ])('%j', ([text, value]) => {
    expect(findKey(text, 'KEY')).toBe(value);
  });

  test.for([
    ['A=1\nhunter2\n', /^line 2 is not KEY=VALUE$/],
    ['KEY=hunter2\\\n\n', /^line 1 ends with \\, but no value follows$/],
  ])('that is damaged is not quoted: %j', ([text, message]) => {
    expect(() => findKey(text, 'KEY')).toThrow(message);
  });
});

describe('user namespaces', () => {
  test('no two ranges overlap, whatever their lengths', () => {
    const lengths = fc.array(fc.integer({ min: 1, max: 4 }).map((count) => count * 65_536));
    const property = fc.property(lengths, (all) => {
      const taken = [];
      for (const length of all) taken.unshift(freeRange(idPoolOf(), length, taken));
      let end = 65_536;
      for (const { hostId, length } of taken.toSorted((a, b) => a.hostId - b.hostId)) {
        expect(hostId).toBeGreaterThanOrEqual(end);
        end = hostId + length;
      }
    });
    fc.assert(property, { seed: 1 });
  });

  test('the range of the user kubelet is the pool, which can run out', () => {
    const text = 'admin:100000:65536\r\nkubelet:262144:65536\r\n';
    const pool = idPoolOf(text, text);
    const first = freeRange(pool, 65_536, []);
    expect(first).toEqual({ hostId: 262_144, containerId: 0, length: 65_536 });
    expect(freeRange(pool, 65_536, [first])).toBeUndefined();
    expect(() => idPoolOf(text, '')).toThrow('the same in /etc/subuid and /etc/subgid');
  });
});

describe('resources', () => {
  const memory = (request, limit?) => ({
    requests: { memory: request },
    ...(limit && { limits: { memory: limit } }),
  });
  const resourcesOf = (node, resources, spec = {}) => {
    const pod = scheduledPod('p', { containers: [box('app', { resources })], ...spec });
    return containerResources(node, pod, pod.spec.containers[0]);
  };

  test.for([
    ['LimitedSwap', memory('2Gi'), {}, GIB],
    ['LimitedSwap', memory('2Gi', '2Gi'), {}, 0n],
    ['LimitedSwap', {}, {}, 0n],
    ['LimitedSwap', memory('2Gi'), { priority: 2_000_000_000 }, 0n],
    ['NoSwap', memory('2Gi'), {}, 0n],
  ])('swap under %s for %j %j', ([swapBehavior, resources, spec, bytes]) => {
    const node = nodeWith({ swapBehavior }, { cgroupVersion: 2, swapBytes: 4n * GIB });
    expect(resourcesOf(node, resources, spec).unified['memory.swap.max']).toBe(String(bytes));
  });

  test("a container has the pod's limit, and a share of the request that none claims", () => {
    const containers = [box('app', { resources: memory('1Gi') }), box('other')];
    const spec = { containers, resources: memory('3Gi', '4Gi') };
    expect(resourcesOf(nodeWith(), {}, spec)).toMatchObject({
      memoryLimitInBytes: 4n * GIB,
      oomScoreAdj: 750n,
    });
  });
});
