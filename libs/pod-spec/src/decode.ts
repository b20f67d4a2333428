import { POD } from './fields/pod.js';
import { type Field, isRecord, walk } from './fields/shape.js';
import {
  error,
  type FieldPath,
  type Finding,
  formatPath,
  isError,
  quote,
  warning,
} from './findings.js';
import { nearest } from './nearest.js';
import { parseQuantity } from './quantity.js';
import type { DraftPod } from './types.js';

/** Looking for the nearest name costs time, and nobody reads past this many. */
const MAX_UNKNOWN_FIELDS = 100;

interface Options {
  /** No finding quotes a value. */
  isSecret?: boolean;
  /** Where the value stands in its object, for a message that names a place. */
  at?: FieldPath;
}

/** No pod if there are errors. */
export function decodePod(
  value: unknown,
  at: FieldPath = [],
): { pod?: DraftPod; findings: Finding[] } {
  const { decoded, findings } = decode(POD, value, { at });
  return decoded ? { pod: decoded as DraftPod, findings } : { findings };
}

/**
 * Checks the types in parsed JSON and copies the known fields. As in Kubernetes, null, an empty
 * list and a plain field's zero all mean that the field is absent.
 */
export function decode(
  root: Field,
  value: unknown,
  options: Options = {},
): { decoded?: object; findings: Finding[] } {
  const decoder = new Decoder(root, options);
  const decoded = decoder.decode(root, value, []) as object;
  const { findings } = decoder;
  if (findings.some(isError)) return { findings };
  walk(root, decoded, ({ field, value: inner, path }) => {
    for (const [name, child] of field.type === 'object' ? field.fields : []) {
      if (child.required && !Object.hasOwn(inner as object, name)) {
        findings.push(error([...path, name], 'is required'));
      }
    }
  });
  return findings.some(isError) ? { findings } : { decoded, findings };
}

class Decoder {
  readonly findings: Finding[] = [];
  readonly #root: Field;
  readonly #isSecret: boolean;
  readonly #at: FieldPath;
  #unknownFields = 0;

  constructor(root: Field, { isSecret = false, at = [] }: Options) {
    this.#root = root;
    this.#isSecret = isSecret;
    this.#at = at;
  }

  decode(field: Field, value: unknown, path: FieldPath): unknown {
    const problem = mismatch(field, value, this.#isSecret);
    if (problem) {
      this.findings.push(error(path, problem));
      return undefined;
    }
    switch (field.type) {
      case 'quantity':
        return String(value).trim();
      case 'list':
        return (value as unknown[]).map((item, index) =>
          this.decode(field.item, item, [...path, index]),
        );
      case 'map':
        return Object.fromEntries(
          Object.entries(value as Record<string, unknown>).map(([key, item]) => [
            key,
            this.decode(field.item, item ?? '', [...path, key]),
          ]),
        );
      case 'object':
        return this.#decodeObject(field.fields, value as Record<string, unknown>, path);
      default:
        return value;
    }
  }

  #decodeObject(
    fields: ReadonlyMap<string, Field>,
    value: Record<string, unknown>,
    path: FieldPath,
  ): object {
    const decoded: Record<string, unknown> = {};
    for (const [name, inner] of Object.entries(value)) {
      const field = fields.get(name);
      if (!field) this.#noteUnknown(name, fields, path);
      else if (!isAbsent(field, inner)) decoded[name] = this.decode(field, inner, [...path, name]);
    }
    return decoded;
  }

  #noteUnknown(name: string, fields: ReadonlyMap<string, Field>, path: FieldPath): void {
    if (++this.#unknownFields > MAX_UNKNOWN_FIELDS) return;
    const near = nearest(name, fields.keys());
    const home = near === undefined ? homeOf(this.#root, this.#at, name) : undefined;
    const hint = near ? `; did you mean ${quote(near)}?` : home ? `; it belongs in ${home}` : '';
    this.findings.push(warning([...path, name], `unknown field, ignored${hint}`));
  }
}

function isAbsent(field: Field, value: unknown): boolean {
  if (value === null || value === undefined) return true;
  switch (field.type) {
    case 'string':
      return value === '' && !field.keepsZero;
    case 'integer':
      return value === 0 && !field.keepsZero;
    case 'port':
      return !field.required && (value === 0 || value === '');
    case 'boolean':
      return value === false && !field.keepsZero;
    case 'list':
      return Array.isArray(value) && value.length === 0;
    case 'map':
      return isRecord(value) && Object.keys(value).length === 0;
    default:
      return false;
  }
}

function mismatch({ type }: Field, value: unknown, isSecret: boolean): string | undefined {
  const unless = (fits: boolean, wanted: string, mend = ''): string | undefined =>
    fits ? undefined : `must be ${wanted}, not ${describe(value, isSecret)}${mend}`;
  const isText = typeof value === 'string';
  const unquote = isText && /^(-?\d+|true|false)$/.test(value) ? ': remove the quotes' : '';
  switch (type) {
    case 'string':
      if (isText && value.includes('\0')) return 'must not contain a NUL character';
      return unless(isText, 'text', Array.isArray(value) ? '' : ': put it in quotes');
    case 'integer':
      return unless(Number.isSafeInteger(value), 'a whole number', unquote);
    case 'boolean':
      return unless(typeof value === 'boolean', 'true or false', unquote);
    case 'quantity':
      return unless(
        (isText || typeof value === 'number') && parseQuantity(value) !== undefined,
        'a quantity, such as 250m, 2 or 128Mi',
      );
    case 'port':
      return unless(isText || Number.isSafeInteger(value), "a port's number or name");
    case 'list':
      return unless(Array.isArray(value), 'a list', ': start each item with "- "');
    case 'map':
    case 'object':
      return unless(isRecord(value), 'a mapping of names to values');
    case 'opaque':
      return undefined;
  }
}

function describe(value: unknown, isSecret: boolean): string {
  if (isSecret && typeof value !== 'object')
    return typeof value === 'string' ? 'text' : `a ${typeof value}`;
  if (typeof value === 'string') return `the text ${quote(value)}`;
  if (typeof value === 'number' || typeof value === 'boolean')
    return `the ${typeof value} ${String(value)}`;
  if (Array.isArray(value)) return 'a list';
  return isRecord(value) ? 'a mapping' : 'empty';
}

/** The shallowest place that has a field of this name: a slip of indentation is the usual cause. */
function homeOf(root: Field, at: FieldPath, name: string): string | undefined {
  const places: [Field, string][] = [[root, formatPath(at)]];
  for (const [field, place] of places) {
    if (field.type === 'list') places.push([field.item, `${place}[]`]);
    if (field.type !== 'object') continue;
    if (field.fields.has(name)) return place.replace(/^\./, '') || 'the top level';
    for (const [key, child] of field.fields) places.push([child, `${place}.${formatPath([key])}`]);
  }
  return undefined;
}
