import { age, type Cell, table } from '../output/format.js';
import type { Status } from './read.js';

export function renderStatus(status: Status): string[] {
  return [
    `Node ${status.node}`,
    ...section('services', status.services, ['SERVICE', 'STATE', 'PID', 'UP'], (service) => [
      service.name,
      service.state,
      service.pid ?? '-',
      service.uptimeMs === undefined ? '-' : age(service.uptimeMs),
    ]),
    ...section(
      'devices',
      status.devices,
      ['RESOURCE', 'DEVICES', 'HEALTHY', 'FREE'],
      (resource) => [resource.name, resource.capacity, resource.allocatable, resource.free],
    ),
    ...section('pods', status.pods, ['POD', 'STATUS', 'DETAIL'], (pod) => [
      `${pod.namespace}/${pod.name}`,
      pod.phase,
      pod.detail,
    ]),
    ...section('problems', status.problems, ['PROBLEM IN', 'CAUSE'], (problem) => [
      problem.service,
      problem.message,
    ]),
  ];
}

function section<Item>(
  what: string,
  items: Item[] | null,
  header: string[],
  row: (item: Item) => Cell[],
): string[] {
  if (items === null) return ['', `The ${what} are unknown, as their service is not ready.`];
  return ['', ...(items.length === 0 ? [`No ${what}.`] : table(header, items.map(row)))];
}
