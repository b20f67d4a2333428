import { parseMachineUsage } from '@caulk/node';
import { ContainerStats } from '@caulk/proto/cri';
import { expect, test } from 'vitest';
import { resourceMetrics } from '../src/stats/resource-metrics.js';
import { podUsages } from '../src/stats/sample.js';
import { summaryOf } from '../src/stats/summary.js';

const PROC = `cpu  100 20 30 9000 500 4 6 70 0 0
cpu0 1 1 1 1 1 1 1 1 0 0
btime 1700000000
MemTotal:        1000 kB
MemFree:          100 kB
MemAvailable:     600 kB
AnonPages:        300 kB
pgfault 42
pgmajfault 7
`;
const node = parseMachineUsage(PROC, 5_000);

const view = (uid, ...ids) => ({
  pod: {
    metadata: { name: 'web', namespace: 'default', uid },
    status: {
      containerStatuses: ids.map((id) => ({
        name: id,
        containerID: `containerd://${id}`,
        state: { running: { startedAt: '1970-01-01T00:00:01Z' } },
      })),
    },
  },
});

function stats(id, atSeconds, cpuSeconds) {
  const timestamp = BigInt(atSeconds * 1e9);
  return ContainerStats.fromPartial({
    attributes: { id },
    cpu: { timestamp, usageCoreNanoSeconds: { value: BigInt(cpuSeconds * 1e9) } },
    memory: { timestamp, workingSetBytes: { value: 1000n } },
  });
}

test("the machine's CPU time leaves out idle, waiting and stolen time", () => {
  expect(node).toMatchObject({
    startTime: 1_700_000_000_000,
    cpu: { usageCoreNanoSeconds: 1.6e9 },
    memory: { workingSetBytes: 400 * 1024, usageBytes: 900 * 1024, majorPageFaults: 7 },
  });
});

test('a rate takes two readings of one container, and a pod has the sum', () => {
  const views = [view('u', 'a', 'b')];
  const first = podUsages(views, [stats('a', 10, 1)], []);
  const second = podUsages(views, [stats('a', 12, 2), stats('b', 12, 5)], first);
  const third = podUsages(views, [stats('a', 14, 2.5), stats('b', 14, 7)], second);
  expect(second[0].containers.map(({ cpu }) => cpu.usageNanoCores)).toEqual([0.5e9, undefined]);
  expect(second[0].cpu.usageNanoCores).toBeUndefined();
  expect(
    JSON.parse(JSON.stringify(summaryOf('node', { node, pods: third }))).pods[0],
  ).toMatchObject({
    podRef: { uid: 'u' },
    cpu: { time: '1970-01-01T00:00:14Z', usageCoreNanoSeconds: 9.5e9, usageNanoCores: 1.25e9 },
    memory: { workingSetBytes: 2000 },
  });
});

test("the page has each series once, and none for another agent's or an exited container", () => {
  const exited = ContainerStats.fromPartial({ attributes: { id: 'exited' } });
  const all = [stats('old', 10, 9), stats('a', 10, 1.5), stats('foreign', 10, 9), exited];
  const pods = podUsages([view('before', 'old'), view('after', 'a', 'exited')], all, []);
  const samples = (page) => page.split('\n').filter((line) => /^\w/.test(line));
  expect(samples(resourceMetrics({ node, pods }))).toEqual([
    'container_cpu_usage_seconds_total{container="a",namespace="default",pod="web"} 1.5 10000',
    'container_memory_working_set_bytes{container="a",namespace="default",pod="web"} 1000 10000',
    'container_start_time_seconds{container="a",namespace="default",pod="web"} 1',
    'node_cpu_usage_seconds_total 1.6 5000',
    'node_memory_working_set_bytes 409600 5000',
    'pod_cpu_usage_seconds_total{namespace="default",pod="web"} 1.5 10000',
    'pod_memory_working_set_bytes{namespace="default",pod="web"} 1000 10000',
    'resource_scrape_error 0',
  ]);
  expect(samples(resourceMetrics(undefined))).toEqual(['resource_scrape_error 1']);
});

test('a pod has its own measured volumes, by their names in the pod', () => {
  const other = view('v', 'b');
  other.pod.metadata.name = 'other';
  const pods = podUsages([view('u', 'a'), other], [stats('a', 1, 1), stats('b', 1, 1)], []);
  const claim = { namespace: 'default', name: 'db' };
  const measured = { volume: 'pv', claim, stats: { time: 3_000, usedBytes: 7 } };
  const volumes = [
    { ...measured, pod: { uid: 'u' }, name: 'data' },
    { volume: 'new', pod: { uid: 'u' }, name: 'unmeasured' },
    measured,
  ];
  const summary = summaryOf('node', { node, pods }, { volumes, sandboxes: new Map() });
  expect(summary.pods.map(({ volume }) => volume)).toEqual([
    [{ name: 'data', pvcRef: claim, time: '1970-01-01T00:00:03Z', usedBytes: 7 }],
    undefined,
  ]);
});
