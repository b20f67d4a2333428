import { createHash } from 'node:crypto';
import { POD } from './fields/pod.js';
import { type Field, isRecord } from './fields/shape.js';
import { parseQuantity } from './quantity.js';
import type { DraftPod } from './types.js';

/**
 * FROZEN: a change to this text gives static pods new UIDs, and so restarts them on an upgrade.
 *
 * It is JSON with sorted keys and exact quantities. Values that equal their default and empty
 * objects are left out, so a field or default that a later release learns changes nothing.
 */
export function canonicalForm({ metadata, spec }: DraftPod): string {
  const { name, namespace, labels, annotations } = metadata;
  return canonical(POD, { metadata: { name, namespace, labels, annotations }, spec });
}

/** 32 hex digits. */
export function digestOf(...parts: string[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 32);
}

function canonical(field: Field | undefined, value: unknown): string {
  if (Array.isArray(value)) {
    const item = field?.type === 'list' ? field.item : undefined;
    return `[${value.map((each) => canonical(item, each)).join(',')}]`;
  }
  if (!isRecord(value)) {
    const exact = field?.type === 'quantity' && parseQuantity(value as string);
    return JSON.stringify(exact ? `${exact.nanos}n` : value);
  }
  const members = Object.keys(value)
    .sort()
    .flatMap((key) => {
      const inner =
        field?.type === 'object'
          ? field.fields.get(key)
          : field?.type === 'map'
            ? field.item
            : undefined;
      if (value[key] === undefined || value[key] === null || value[key] === inner?.default)
        return [];
      const text = canonical(inner, value[key]);
      return text === '{}' ? [] : [`${JSON.stringify(key)}:${text}`];
    });
  return `{${members.join(',')}}`;
}
