import { POD } from './fields/pod.js';
import { walk } from './fields/shape.js';
import type { FieldPath } from './findings.js';
import type { PodSpec } from './types.js';

export interface Reference {
  kind: string;
  name: string;
  /** Those that it names. */
  keys: string[];
  optional: boolean;
  path: FieldPath;
}

interface Written {
  name?: string;
  secretName?: string;
  claimName?: string;
  key?: string;
  items?: { key: string }[];
  optional?: boolean;
}

/** The ConfigMaps, Secrets and claims that a pod names. */
export function referencesOf(spec: PodSpec): Reference[] {
  const found: Reference[] = [];
  walk(POD, { spec }, ({ field: { refersTo: kind, type }, value, path }) => {
    if (!kind) return;
    const add = (
      { name, secretName, claimName, key, items = [], optional = false }: Written,
      at: FieldPath,
    ): void => {
      const keys = key === undefined ? items.map((item) => item.key) : [key];
      found.push({ kind, name: name ?? secretName ?? claimName ?? '', keys, optional, path: at });
    };
    if (type === 'object') add(value as Written, path);
    else if (kind === 'Secret')
      (value as Written[]).forEach((each, index) => add(each, [...path, index]));
  });
  return found.filter(({ name }) => name !== '');
}
