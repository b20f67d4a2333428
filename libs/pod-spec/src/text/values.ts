import { isAlias, isMap, isScalar, type ParsedNode, type Scalar, type YAMLMap } from 'yaml';
import { isRecord } from '../fields/shape.js';
import { type FieldPath, quote } from '../findings.js';
import { MAX_DEPTH, MAX_MANIFEST_BYTES, MAX_VALUES, TextError } from './limits.js';
import { resolvePlain } from './scalars.js';

interface Anchored {
  value: unknown;
  values: number;
  characters: number;
  height: number;
}

/** Turns one file's syntax trees into plain values, and remembers the line of each. */
export class ValueReader {
  readonly repeatedKeys: { key: string; line: number }[] = [];
  readonly #lines = new WeakMap<object, Map<string | number, number>>();
  readonly #anchors = new Map<string, Anchored>();
  readonly #lineAt: (offset: number) => number;
  #values = 0;
  #characters = 0;
  #deepest = 0;

  constructor(lineAt: (offset: number) => number) {
    this.#lineAt = lineAt;
  }

  /** The line of a field or, if it is missing, of the nearest one above it. */
  lineOf(root: unknown, path: FieldPath): number | undefined {
    let line: number | undefined;
    let value = root;
    for (const step of path) {
      const found =
        typeof value === 'object' && value ? this.#lines.get(value)?.get(step) : undefined;
      if (found === undefined) break;
      line = found;
      value = (value as Record<string | number, unknown>)[step];
    }
    return line;
  }

  read(node: ParsedNode | null, depth = 0): unknown {
    if (!node) return null;
    if (isAlias(node)) {
      const anchored = this.#anchors.get(node.source);
      if (!anchored) {
        throw new TextError(
          `no anchor ${quote(node.source)} is complete before this alias: put text that starts with * in quotes`,
          this.#lineOfNode(node),
          true,
        );
      }
      // The value is shared, not copied, but counts in full: later steps visit every copy.
      this.#spend(node, anchored.values, anchored.characters, depth + anchored.height);
      return anchored.value;
    }
    const [values, characters, deepest] = [this.#values, this.#characters, this.#deepest];
    this.#deepest = 0;
    this.#spend(node, 1, isScalar(node) ? node.source.length : 0, depth);
    let value: unknown;
    if (isScalar(node)) value = scalarValue(node);
    else if (isMap(node)) value = this.#readMap(node, depth + 1);
    else value = this.#readList(node.items, depth + 1);
    if (node.anchor) {
      this.#anchors.set(node.anchor, {
        value,
        values: this.#values - values,
        characters: this.#characters - characters,
        height: this.#deepest - depth,
      });
    }
    this.#deepest = Math.max(this.#deepest, deepest);
    return value;
  }

  #readList(items: ParsedNode[], depth: number): unknown[] {
    const list = items.map((item) => this.read(item, depth));
    this.#lines.set(list, new Map(items.map((item, index) => [index, this.#lineOfNode(item)])));
    return list;
  }

  #readMap(node: YAMLMap.Parsed, depth: number): object {
    const entries = new Map<string, unknown>();
    const lines = new Map<string, number>();
    const written = new Set<string>();
    for (const pair of node.items) {
      const line = this.#lineOfNode(pair.key);
      const resolved = this.read(pair.key, depth);
      const key = isScalar(pair.key) ? pair.key.source : resolved;
      if (typeof key !== 'string') {
        throw new TextError(
          'a key must be text: if this is a {{ template }}, render it first',
          line,
        );
      }
      const value = this.read(pair.value, depth);
      if (key !== '<<') {
        if (written.has(key)) this.repeatedKeys.push({ key, line });
        written.add(key);
        entries.set(key, value);
        lines.set(key, line);
        continue;
      }
      for (const source of [value].flat()) {
        if (!isRecord(source)) throw new TextError('<< takes a mapping, or a list of them', line);
        for (const [name, merged] of Object.entries(source)) {
          if (entries.has(name)) continue;
          entries.set(name, merged);
          lines.set(name, this.lineOf(source, [name]) ?? line);
        }
      }
    }
    const record = Object.fromEntries(entries);
    this.#lines.set(record, lines);
    return record;
  }

  #spend(node: ParsedNode, values: number, characters: number, depth: number): void {
    this.#values += values;
    this.#characters += characters;
    this.#deepest = Math.max(this.#deepest, depth);
    if (this.#values > MAX_VALUES || this.#characters > MAX_MANIFEST_BYTES || depth > MAX_DEPTH) {
      throw new TextError(
        `with its aliases expanded, the file is past the limit of 10 MiB, ${MAX_VALUES} values or ${MAX_DEPTH} levels`,
        this.#lineOfNode(node),
      );
    }
  }

  #lineOfNode(node: ParsedNode): number {
    return this.#lineAt(node.range[0]);
  }
}

function scalarValue({ source, type, tag }: Scalar.Parsed): unknown {
  const typed = tag === undefined ? type === 'PLAIN' : /:(int|float|bool|null)$/.test(tag);
  // A copy, since a slice would keep the whole file's text in memory.
  const text = Buffer.from(
    tag?.endsWith(':binary') ? Buffer.from(source, 'base64') : source,
  ).toString();
  return typed ? resolvePlain(text) : text;
}
