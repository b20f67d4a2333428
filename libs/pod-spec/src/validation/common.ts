import { error, type FieldPath, type Finding, quote } from '../findings.js';
import { allContainers, type PodContainer } from '../pod-facts.js';
import type { DraftPod } from '../types.js';

export type Findings = Generator<Finding, void>;

export interface PlacedContainer extends PodContainer {
  path: FieldPath;
}

export function placedContainers(pod: DraftPod): PlacedContainer[] {
  const inits = pod.spec.initContainers?.length ?? 0;
  return allContainers(pod).map((entry, index) => ({
    ...entry,
    path: index < inits ? ['spec', 'initContainers', index] : ['spec', 'containers', index - inits],
  }));
}

/** An error for each value that came before. */
export function* unique(values: Iterable<[string | undefined, FieldPath]>): Findings {
  const seen = new Set<string>();
  for (const [value, path] of values) {
    if (value === undefined) continue;
    if (seen.has(value)) yield error(path, `${quote(value)} is used twice`);
    seen.add(value);
  }
}

export function* uniqueIn<K extends string>(
  items: Partial<Record<K, string>>[] | undefined,
  key: K,
  path: FieldPath,
): Findings {
  yield* unique((items ?? []).map((item, index) => [item[key], [...path, index, key]]));
}

export function* exactlyOne(value: object, names: string[], path: FieldPath): Findings {
  const given = names.filter((name) => name in value);
  if (given.length === 0) yield error(path, `needs one of ${names.join(', ')}`);
  if (given.length > 1) yield error(path, `has ${given.join(' and ')}, but may have only one`);
}
