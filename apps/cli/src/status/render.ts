import { age, type Cell, size, table } from '../output/format.js';
import type { Status } from './read.js';

/** Keeps the status to about one screen. JSON has every row. */
const MAX_ROWS = 12;

interface Section {
  what: string;
  header: string[];
  rows: Cell[][] | undefined;
  /** The command that lists them all. */
  more: string;
}

export function renderStatus(status: Status, now: number): string[] {
  const sections = sectionsOf(status, now);
  const namesOf = (count: number | undefined): string =>
    sections
      .filter(({ rows }) => rows?.length === count)
      .map(({ what }) => what)
      .join(', ');
  const [empty, unknown] = [namesOf(0), namesOf(undefined)];
  return [
    `Node ${status.node}`,
    ...sections.flatMap(renderSection),
    ...(empty === '' ? [] : ['', `No ${empty.replace(/, (\w+)$/, ' or $1')}.`]),
    ...(unknown === '' ? [] : ['', `Not known, as a service is not ready: ${unknown}.`]),
  ];
}

function renderSection({ what, header, rows = [], more }: Section): string[] {
  if (rows.length === 0) return [];
  const hidden = rows.length - MAX_ROWS;
  const note = hidden > 0 ? [`… and ${hidden} more ${what}: see \`caulk ${more}\``] : [];
  return ['', ...table(header, rows.slice(0, MAX_ROWS)), ...note];
}

function troubledFirst<Item>(
  items: Item[] | null,
  troubled: (item: Item) => boolean,
): Item[] | undefined {
  return items?.toSorted((a, b) => Number(troubled(b)) - Number(troubled(a)));
}

function sectionsOf(status: Status, now: number): Section[] {
  return [
    {
      what: 'services',
      header: ['SERVICE', 'STATE', 'PID', 'UP'],
      rows: status.services.map(({ name, state, healthy, pid = '-', uptimeMs }) => [
        name,
        state === 'ready' && !healthy ? 'unhealthy' : state,
        pid,
        uptimeMs === undefined ? '-' : age(uptimeMs),
      ]),
      more: 'inspect',
    },
    {
      what: 'plugins',
      header: ['PLUGIN', 'TYPE', 'STATE', 'LAST ERROR'],
      rows: troubledFirst(status.plugins, ({ lastError }) => lastError !== undefined)?.map(
        ({ name, endpoint, type, state, lastError = '' }) => [
          name || endpoint,
          type,
          state,
          lastError,
        ],
      ),
      more: 'plugins',
    },
    {
      what: 'devices',
      header: ['RESOURCE', 'DEVICES', 'HEALTHY', 'FREE'],
      rows: status.devices?.map(({ name, capacity, allocatable, free }) => [
        name,
        capacity,
        allocatable,
        free,
      ]),
      more: 'devices',
    },
    {
      what: 'pods',
      header: ['POD', 'STATUS', 'DETAIL'],
      rows: troubledFirst(status.pods, ({ detail }) => detail !== '')?.map(
        ({ namespace, name, status: word, detail }) => [`${namespace}/${name}`, word, detail],
      ),
      more: 'pods',
    },
    {
      what: 'terminations',
      header: ['STOPPING', 'LEFT', 'WAITS FOR'],
      rows: status.terminations?.map(({ pod, deadline, waitingFor }) => [
        `${pod.namespace}/${pod.name}`,
        age(deadline - now),
        waitingFor.join(', '),
      ]),
      more: 'pods',
    },
    {
      what: 'streams',
      header: ['STREAM TO', 'KIND', 'USER', 'AGE'],
      rows: status.streams?.map(({ pod, kind, user, startedAt }) => [
        `${pod.namespace}/${pod.name}`,
        kind,
        user,
        age(now - startedAt),
      ]),
      more: 'streams',
    },
    {
      what: 'thresholds',
      header: ['SIGNAL', 'AVAILABLE', 'EVICTS BELOW', 'MARGIN', 'FIRST TO GO'],
      rows: status.signals?.map(
        ({ signal, available, threshold, margin, firstToGo, measuring }) => [
          signal,
          ...[available, threshold, margin].map((amount) =>
            /inodes|pid/.test(signal) ? amount : size(amount),
          ),
          firstToGo ?? (measuring ? 'still measuring' : 'nobody'),
        ],
      ),
      more: 'status -o json',
    },
    {
      what: 'problems',
      header: ['PROBLEM IN', 'CAUSE'],
      rows: status.problems.map(({ service, message }) => [service, message]),
      more: 'status -o json',
    },
  ];
}
