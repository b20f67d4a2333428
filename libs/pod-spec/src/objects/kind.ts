import { labels, metadataFields } from '../fields/pod.js';
import { labelValue, qualifiedName } from '../fields/rules.js';
import {
  type Field,
  harmless,
  list,
  object,
  oneOf,
  opaque,
  required,
  type Rule,
  string,
} from '../fields/shape.js';
import type { Finding } from '../findings.js';

/** How one kind of object is read. */
export interface Kind<T> {
  apiVersion: string;
  /** Those beside `apiVersion`, `kind`, `metadata` and `status`. */
  fields: Record<string, Field>;
  /** Where a name must be more than a DNS subdomain. */
  nameRule?: Rule<string>;
  /** Checks what no field can by itself, and completes the object in place. */
  finish(decoded: T): Iterable<Finding>;
  /** Why a valid one is left out, if it is. */
  skip?(decoded: T): Finding | undefined;
}

export function rootFieldOf({ apiVersion, fields, nameRule }: Kind<never>): Field {
  const name = nameRule ? required(string(nameRule)) : metadataFields.name;
  return object({
    apiVersion: required(oneOf(apiVersion)),
    kind: string(),
    metadata: required(object({ ...metadataFields, name })),
    status: harmless(opaque),
    ...fields,
  });
}

export function atMost(length: number, rule: Rule<string>): Rule<string> {
  return (value) =>
    value.length > length ? `must be at most ${length} characters long` : rule(value);
}

export const labelSelector = object({
  matchExpressions: list(
    object({
      key: required(string(qualifiedName)),
      operator: required(oneOf('In', 'NotIn', 'Exists', 'DoesNotExist')),
      values: list(string(labelValue)),
    }),
  ),
  matchLabels: labels,
});
