import type { EventRecord } from '@caulk/bus';
import {
  type ApiObject,
  evictionThresholdMet,
  kubeletEvents,
  type Said,
  warning,
  workloadChanged,
} from '@caulk/contracts';
import { digestOf } from '@caulk/pod-spec';
import type { Context } from '../context.js';
import type { Columns, Resource } from './resource.js';
import { Name, since } from './table.js';

/** As an API server keeps them. The history is read for each call, and is much longer. */
const KEPT_MS = 3_600_000;
const MAX_EVENTS = 2_000;

interface Involved {
  kind: string;
  name: string;
  uid: string;
  namespace?: string;
  apiVersion?: string;
  fieldPath?: string | undefined;
}

interface Event extends ApiObject, Said {
  involvedObject: Involved;
  count: number;
  firstTimestamp: string;
  lastTimestamp: string;
}

const COLUMNS: Columns<Event> = {
  'Last Seen': ({ lastTimestamp }, now) => since(lastTimestamp, now),
  Type: ({ type }) => type,
  Reason: ({ reason }) => reason,
  Object: ({ involvedObject: { kind, name } }) => `${kind.toLowerCase()}/${name}`,
  Message: ({ message }) => message,
};

/** The bus's history as Kubernetes' Events, with repeats counted. */
function eventsOf(history: readonly EventRecord[], nodeName: string): Event[] {
  const tellings = new Map(kubeletEvents().map((each) => [each.event.name, each]));
  const told = ({ name, payload }: EventRecord): [Involved, Said[]] | undefined => {
    const telling = tellings.get(name);
    if (telling) {
      const about = telling.event.payload.parse(payload);
      const fieldPath = about.container && `spec.containers{${about.container}}`;
      return (
        about.pod && [
          { apiVersion: 'v1', kind: 'Pod', ...about.pod, fieldPath },
          telling.say(about),
        ]
      );
    }
    if (name === workloadChanged.name) {
      const { workload, ...said } = workloadChanged.payload.parse(payload);
      return [
        { apiVersion: workload.kind.endsWith('Job') ? 'batch/v1' : 'apps/v1', ...workload },
        [said],
      ];
    }
    if (name !== evictionThresholdMet.name) return undefined;
    const { resource } = evictionThresholdMet.payload.parse(payload);
    return [
      { kind: 'Node', name: nodeName, uid: nodeName },
      [warning('EvictionThresholdMet', `Attempting to reclaim ${resource}`)],
    ];
  };
  const events = new Map<string, Event>();
  for (const record of history) {
    const [involvedObject, all = []] = told(record) ?? [];
    for (const said of all) {
      if (!involvedObject) continue;
      const uid = digestOf(
        involvedObject.uid,
        involvedObject.fieldPath ?? '',
        said.reason,
        said.message,
      );
      const lastTimestamp = record.time.replace(/\.\d+/, '');
      const { count = 0, firstTimestamp = lastTimestamp } = events.get(uid) ?? {};
      const { name, namespace = 'default' } = involvedObject;
      // By its first time, as clients list Events in the order of their names.
      const first =
        events.get(uid)?.metadata.name ??
        `${name}.${Date.parse(record.time).toString(16)}${all.indexOf(said)}${uid.slice(0, 4)}`;
      const metadata = { name: first, namespace, uid, creationTimestamp: firstTimestamp };
      events.delete(uid);
      const source = {
        source: { component: 'caulk', host: nodeName },
        reportingComponent: 'caulk',
      };
      events.set(uid, {
        apiVersion: 'v1',
        kind: 'Event',
        metadata,
        involvedObject,
        ...said,
        ...source,
        count: count + 1,
        firstTimestamp,
        lastTimestamp,
      });
    }
  }
  return [...events.values()].slice(-MAX_EVENTS);
}

export function eventResource({ service: { bus, config } }: Context): Resource {
  const involved = [
    'kind',
    'name',
    'namespace',
    'uid',
    'apiVersion',
    'fieldPath',
    'resourceVersion',
  ];
  return {
    ...{ apiVersion: 'v1', kind: 'Event', plural: 'events', shortNames: ['ev'], columns: COLUMNS },
    fields: ['type', 'reason', ...involved.map((each) => `involvedObject.${each}`)],
    wideColumns: { Count: ({ count }: Event) => count, Name },
    list: async () =>
      eventsOf(await bus.history({ since: new Date(Date.now() - KEPT_MS) }), config.nodeName),
    follow: (scope, onChange) => bus.subscribeAll(scope, onChange),
  };
}
