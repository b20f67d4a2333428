import type { FieldPath } from '../findings.js';

/** Says what is wrong with a value, or nothing. */
export type Rule<T> = (value: T) => string | undefined;

export type Support =
  | { level: 'honoured' }
  /** Accepted, and of no effect on a node. */
  | { level: 'harmless' }
  | { level: 'refused'; why: string; except: readonly unknown[] };

type Shape =
  | { type: 'string'; rule?: Rule<string> | undefined }
  | { type: 'integer'; min: number; max: number }
  | { type: 'boolean' | 'quantity' | 'port' | 'opaque' }
  | { type: 'list'; item: Field }
  | { type: 'map'; item: Field; keyRule: Rule<string> }
  | { type: 'object'; fields: ReadonlyMap<string, Field> };

export type Field = Shape & {
  /** If absent, that of the enclosing field. */
  support?: Support;
  required?: boolean;
  default?: string | number | boolean;
  /** 0, false and '' differ from absence, as they do for a pointer in Kubernetes' own types. */
  keepsZero?: boolean;
  /** The kind of API object that the field names. */
  refersTo?: string;
};

const MAX_INT32 = 2 ** 31 - 1;

export const boolean: Field = { type: 'boolean' };
export const quantity: Field = { type: 'quantity' };
/** A port's number or name. */
export const port: Field = { type: 'port' };
/** Anything at all. It is neither checked nor looked into. */
export const opaque: Field = { type: 'opaque' };

export function string(rule?: Rule<string>): Field {
  return { type: 'string', rule };
}

export function oneOf(...values: string[]): Field {
  return string((value) =>
    values.includes(value) ? undefined : `must be one of ${values.join(', ')}`,
  );
}

export function integer(min = 0, max = MAX_INT32): Field {
  return { type: 'integer', min, max };
}

export function list(item: Field): Field {
  return { type: 'list', item };
}

export function map(keyRule: Rule<string>, item: Field): Field {
  return { type: 'map', item, keyRule };
}

export function object(fields: Record<string, Field>): Field {
  return { type: 'object', fields: new Map(Object.entries(fields)) };
}

export function required(field: Field): Field {
  return { ...field, required: true };
}

export function nullable(field: Field): Field {
  return { ...field, keepsZero: true };
}

export function defaultsTo(value: string | number | boolean, field: Field): Field {
  return { ...field, default: value };
}

export function harmless(field: Field): Field {
  return { ...field, support: { level: 'harmless' } };
}

/** `except` lists the values that ask for nothing more than Caulk does anyway. */
export function refused(why: string, field = opaque, except: unknown[] = []): Field {
  return { ...field, support: { level: 'refused', why, except } };
}

/** To an object that the manifest directory can hold too. */
export function reference(refersTo: string, field: Field): Field {
  return { ...field, refersTo };
}

/** To what only an API server has. */
export function clusterReference(refersTo: string, field = opaque): Field {
  return { ...refused(`Caulk cannot read a ${refersTo}`, field), refersTo };
}

export interface Visit {
  field: Field;
  value: unknown;
  path: FieldPath;
}

/** Calls `visit` for each field that a decoded value has, parents first. */
export function walk(field: Field, value: unknown, visit: (at: Visit) => void): void {
  const descend = (at: Visit): void => {
    visit(at);
    const { field, value, path } = at;
    if (field.type !== 'list' && field.type !== 'map' && field.type !== 'object') return;
    for (const [key, inner] of Object.entries(value as Record<string, unknown>)) {
      const child = field.type === 'object' ? field.fields.get(key) : field.item;
      const step = field.type === 'list' ? Number(key) : key;
      if (child && inner !== undefined)
        descend({ field: child, value: inner, path: [...path, step] });
    }
  };
  descend({ field, value, path: [] });
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Fills in, in place, each default that a decoded value lacks. */
export function fillDefaults(root: Field, decoded: unknown): void {
  walk(root, decoded, ({ field, value }) => {
    for (const [name, child] of field.type === 'object' ? field.fields : []) {
      if (child.default !== undefined) (value as Record<string, unknown>)[name] ??= child.default;
    }
  });
}
