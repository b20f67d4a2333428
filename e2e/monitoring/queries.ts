import { NODE_NAME } from '@caulk/tools/lab';
import { expect, vi } from 'vitest';
import { CPU_LIMIT, HELD_BYTES } from './pods.js';
import { PATHS, type Query } from './prometheus.js';

const MIB = 2 ** 20;
const ON_NODE = '* on (instance) group_left (node) max by (instance, node) (kubelet_node_name)';

type Expectation = [expression: string, low: number, high?: number];

const quantile = (histogram: string, window: string): string =>
  `histogram_quantile(0.99, sum by (instance, le) (rate(${histogram}_bucket[${window}])) ${ON_NODE})`;

/** Of the kinds that kube-prometheus' rules and panels make, about `PODS`. Each has one result. */
function expectations(window: string): Expectation[] {
  const busy = 'pod=~"busy.*"';
  const holder = 'pod=~"holder.*"';
  const probes = (type: string, result: string) =>
    `sum(prober_probe_total{pod=~"probed.*", container="main", probe_type="${type}", result="${result}"})`;
  return [
    ['sum(up{job="kubelet"})', PATHS.length],
    [`kubelet_node_name{node="${NODE_NAME}"}`, 1],
    ['kubernetes_build_info{git_version=~"v1[.]34[.].*"}', 1],
    [`max by (instance) (kubelet_running_pods) ${ON_NODE}`, 3],
    ['sum(kubelet_running_containers{container_state="running"})', 3],
    [quantile('kubelet_pleg_relist_duration_seconds', '1m'), 1e-4, 10],
    [quantile('kubelet_pleg_relist_interval_seconds', '1m'), 0.5, 10],
    [quantile('kubelet_runtime_operations_duration_seconds', '1m'), 1e-4, 30],
    [`sum(rate(kubelet_runtime_operations_total{operation_type="exec_sync"}[${window}]))`, 0.5, 4],
    [`sum(rate(process_cpu_seconds_total[${window}]))`, 1e-4, 2],
    ['sum(process_resident_memory_bytes)', 30 * MIB, 1000 * MIB],
    [
      `sum(rate(container_cpu_usage_seconds_total{image!="", ${busy}}[${window}]))`,
      0.6 * CPU_LIMIT,
      1.4 * CPU_LIMIT,
    ],
    [
      `sum(increase(container_cpu_cfs_throttled_periods_total{container!="", ${busy}}[${window}])) / sum(increase(container_cpu_cfs_periods_total{container!="", ${busy}}[${window}]))`,
      0.5,
      1.05,
    ],
    [
      `sum(container_memory_working_set_bytes{image!="", ${holder}})`,
      HELD_BYTES,
      HELD_BYTES + 6 * MIB,
    ],
    [
      `sum(container_memory_cache{container!="", ${holder}})`,
      HELD_BYTES - MIB,
      HELD_BYTES + 4 * MIB,
    ],
    [`sum(container_memory_rss{container!="", ${holder}})`, 0, 2 * MIB],
    [`sum(container_memory_swap{container!="", ${holder}})`, 0],
    [`container_spec_memory_limit_bytes{container="main", ${holder}}`, 128 * MIB],
    [`container_network_transmit_packets_total{${holder}}`, 1, 1000],
    ['container_memory_working_set_bytes{id="/"} / on (instance) machine_memory_bytes', 1e-4, 1],
    [probes('Liveness', 'successful'), 2, 1000],
    [probes('Readiness', 'failed'), 2, 1000],
    ['min(kubernetes_healthcheck{type="healthz"})', 1],
  ];
}

/** Waits until every query has its answer, with rates over `window`. */
export async function expectAnswers(query: Query, window: string): Promise<void> {
  const check = async (): Promise<void> => {
    const wrong = [];
    for (const [expression, low, high = low] of expectations(window)) {
      const values = (await query(expression)).map(({ value }) => value);
      if (values.length !== 1 || !(values[0] >= low && values[0] <= high))
        wrong.push(`${expression} is [${values}]`);
    }
    expect(wrong).toEqual([]);
  };
  await vi.waitFor(check, { timeout: 90_000, interval: 500 });
}
