import { error, type FieldPath } from '../findings.js';
import type { DraftPod, Volume } from '../types.js';
import { exactlyOne, type Findings, unique, uniqueIn } from './common.js';
import { checkDivisor } from './resources.js';

type Item = NonNullable<NonNullable<Volume['downwardAPI']>['items']>[number];

export function* checkVolumes({ spec: { volumes = [] } }: DraftPod): Findings {
  yield* uniqueIn(volumes, 'name', ['spec', 'volumes']);
  for (const [index, volume] of volumes.entries()) {
    const path = ['spec', 'volumes', index];
    yield* exactlyOne(
      volume,
      Object.keys(volume).filter((key) => key !== 'name'),
      path,
    );
    const projected = (volume.projected?.sources ?? []).flatMap((source, at) =>
      itemsOf(source, [...path, 'projected', 'sources', at]),
    );
    yield* unique(projected.map(([item, at]) => [item.path, [...at, 'path']]));
    for (const [item, at] of [...itemsOf(volume, path), ...projected]) yield* checkItem(item, at);
  }
}

function itemsOf(
  source: { downwardAPI?: { items?: Item[] } },
  path: FieldPath,
): [Item, FieldPath][] {
  const items = source.downwardAPI?.items ?? [];
  return items.map((item, index) => [item, [...path, 'downwardAPI', 'items', index]]);
}

function* checkItem(item: Item, path: FieldPath): Findings {
  yield* exactlyOne(item, ['fieldRef', 'resourceFieldRef'], path);
  if (!item.resourceFieldRef) return;
  const at = [...path, 'resourceFieldRef'];
  if (!item.resourceFieldRef.containerName)
    yield error([...at, 'containerName'], 'is required in a volume');
  yield* checkDivisor(item.resourceFieldRef, at);
}
