import { resolve } from 'node:path';

/** Reads a value as a flag or variable gives it (text), or as a config file does (any YAML). */
export interface ValueType<T> {
  /** Completes the sentence "it must be …". */
  expects: string;
  /** Undefined for a bad value. Relative paths start at `directory`. */
  read: (value: unknown, directory: string) => T | undefined;
}

export const text: ValueType<string> = {
  expects: 'text',
  read: (value) => (typeof value === 'string' ? value : undefined),
};

export const path: ValueType<string> = {
  expects: 'a path',
  read: (value, directory) => {
    if (typeof value !== 'string' || value.includes('\0')) return undefined;
    return value === '' ? '' : resolve(directory, value);
  },
};

export const boolean: ValueType<boolean> = {
  expects: 'true or false',
  read: (value) => {
    if (typeof value !== 'string') return typeof value === 'boolean' ? value : undefined;
    if (/^(1|t|true)$/i.test(value)) return true;
    return /^(0|f|false)$/i.test(value) ? false : undefined;
  },
};

export function integer(min: number, max = Number.MAX_SAFE_INTEGER): ValueType<number> {
  const range = max === Number.MAX_SAFE_INTEGER ? `of ${min} or more` : `from ${min} to ${max}`;
  return {
    expects: `a whole number ${range}`,
    read: (value) => {
      const number = typeof value === 'string' && /^-?\d+$/.test(value) ? Number(value) : value;
      if (typeof number !== 'number' || !Number.isInteger(number)) return undefined;
      return number >= min && number <= max ? number : undefined;
    },
  };
}

export const port = integer(0, 65535);

const UNIT_MS = { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1e3, m: 60e3, h: 3600e3 };
const DURATION_PART = /(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)/g;

/** Go's notation, such as `1m30s`, in milliseconds. */
export function parseDuration(value: unknown): number | undefined {
  if (value === 0 || value === '0') return 0;
  if (typeof value !== 'string' || value === '' || value.replace(DURATION_PART, '') !== '') {
    return undefined;
  }
  let totalMs = 0;
  for (const [, amount, unit] of value.matchAll(DURATION_PART)) {
    totalMs += Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS];
  }
  return totalMs;
}

export const duration: ValueType<number> = {
  expects: 'a duration with a unit, such as 30s or 1m30s',
  read: parseDuration,
};

export function oneOf<const Choice extends string>(...choices: Choice[]): ValueType<Choice> {
  return {
    expects: `one of ${choices.join(', ')}`,
    read: (value) => choices.find((choice) => choice === value),
  };
}

/** Text that passes a check. */
export function textThat(expects: string, check: (value: string) => boolean): ValueType<string> {
  return {
    expects,
    read: (value) => (typeof value === 'string' && check(value) ? value : undefined),
  };
}

function splitCommas(value: string): string[] {
  return value
    .split(',')
    .map((item) => item.trim())
    .filter((item) => item !== '');
}

/** A YAML list, or items between commas. */
export function listOf<T>(item: ValueType<T>): ValueType<T[]> {
  return {
    expects: `a list in which each item is ${item.expects}`,
    read: (value, directory) => {
      const items: unknown = typeof value === 'string' ? splitCommas(value) : value;
      if (!Array.isArray(items)) return undefined;
      const read = items.map((each) => item.read(each, directory));
      return read.every((each) => each !== undefined) ? read : undefined;
    },
  };
}

/** A YAML map, or `key=value` pairs between commas. */
export function mapOf<T>(item: ValueType<T>, separator = '='): ValueType<Record<string, T>> {
  const pairsOf = (value: unknown): [string, unknown][] | undefined => {
    if (typeof value !== 'string') {
      return typeof value === 'object' && value && !Array.isArray(value)
        ? Object.entries(value)
        : undefined;
    }
    return splitCommas(value).map((pair) => {
      const at = pair.indexOf(separator);
      return at < 1 ? [pair, undefined] : [pair.slice(0, at).trim(), pair.slice(at + 1).trim()];
    });
  };
  return {
    expects: `key${separator}value pairs in which each value is ${item.expects}`,
    read: (value, directory) => {
      const read = pairsOf(value)?.map(([key, each]) => [key, item.read(each, directory)] as const);
      if (!read?.every((pair): pair is [string, T] => pair[1] !== undefined)) return undefined;
      return Object.fromEntries(read);
    },
  };
}
