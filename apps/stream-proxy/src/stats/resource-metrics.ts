import { family, labelsOf, pageOf } from './exposition.js';
import type { Sample, Usage } from './sample.js';

/** A series' labels, as they are printed, and its figures. */
type Series = [labels: string, usage: Usage];

function usageFamilies(subject: string, series: Series[]): string[] {
  return [
    ...family(
      `${subject}_cpu_usage_seconds_total`,
      'counter',
      `CPU time that the ${subject} has used, in core-seconds.`,
      series.map(([labels, { cpu }]) => `${labels} ${cpu.usageCoreNanoSeconds / 1e9} ${cpu.time}`),
    ),
    ...family(
      `${subject}_memory_working_set_bytes`,
      'gauge',
      `Memory that the ${subject} is using and cannot readily give back.`,
      series.map(([labels, { memory }]) => `${labels} ${memory.workingSetBytes} ${memory.time}`),
    ),
  ];
}

/**
 * The page that metrics-server reads. It needs each figure's own time, which prom-client cannot
 * print, and the labels in this order. No sample means that the reading failed.
 */
export function resourceMetrics(sample: Sample | undefined): string {
  const pods = sample?.pods ?? [];
  const containers = pods.flatMap(({ podRef: { namespace, name: pod }, containers }) =>
    containers.map((each): Series => [labelsOf({ container: each.name, namespace, pod }), each]),
  );
  const lines = [
    ...usageFamilies('container', containers),
    ...family(
      'container_start_time_seconds',
      'gauge',
      'When the container started, in seconds since 1970.',
      containers.map(([labels, { startTime }]) => `${labels} ${startTime / 1000}`),
    ),
    ...usageFamilies('node', sample ? [['', sample.node]] : []),
    ...usageFamilies(
      'pod',
      pods.map((pod) => [labelsOf({ namespace: pod.podRef.namespace, pod: pod.podRef.name }), pod]),
    ),
    ...family('resource_scrape_error', 'gauge', 'Whether the figures could not be read.', [
      sample ? ' 0' : ' 1',
    ]),
  ];
  return pageOf(lines);
}
