import type { ApiObject } from '@caulk/contracts';
import type { Cell, Resource } from './resource.js';

/** The objects as `kubectl get` prints them. `includeObject` is the query's. */
export function tableOf(
  { columns, wideColumns = {} }: Pick<Resource, 'columns' | 'wideColumns'>,
  objects: readonly ApiObject[],
  options: { resourceVersion: string | undefined; includeObject: string | null; now: number },
): object {
  const { resourceVersion, includeObject, now } = options;
  const all = Object.entries({ ...columns, ...wideColumns });
  const objectOf = (object: ApiObject): object | undefined => {
    if (includeObject === 'Object') return object;
    if (includeObject === 'None') return undefined;
    return {
      kind: 'PartialObjectMetadata',
      apiVersion: 'meta.k8s.io/v1',
      metadata: object.metadata,
    };
  };
  return {
    kind: 'Table',
    apiVersion: 'meta.k8s.io/v1',
    metadata: { resourceVersion },
    columnDefinitions: all.map(([name]) => ({
      name,
      type: 'string',
      ...(name === 'Name' && { format: 'name' }),
      priority: Number(name in wideColumns),
    })),
    rows: objects.map((object) => ({
      cells: all.map(([, cellOf]) => cellOf(object as never, now) ?? '<none>'),
      object: objectOf(object),
    })),
  };
}

export const Name = ({ metadata }: ApiObject): Cell => metadata.name;
export const Age = ({ metadata }: ApiObject, now: number): Cell =>
  since(metadata.creationTimestamp, now) ?? '<unknown>';

export function since(time: string | undefined, now: number): string | undefined {
  return time && age(now - Date.parse(time));
}

/** As kubectl writes an age: two units while the first is small. */
export function age(durationMs: number): string {
  const seconds = Math.max(0, Math.floor(durationMs / 1000));
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  const days = Math.floor(hours / 24);
  const and = (shown: boolean, amount: number, unit: string): string =>
    shown && amount > 0 ? `${amount}${unit}` : '';
  if (seconds < 120) return `${seconds}s`;
  if (hours < 3) return `${minutes}m${and(minutes < 10, seconds % 60, 's')}`;
  if (hours < 48) return `${hours}h${and(hours < 8, minutes % 60, 'm')}`;
  return `${days}d${and(days < 8, hours % 24, 'h')}`;
}
