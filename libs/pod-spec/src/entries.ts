import { isRecord } from './fields/shape.js';
import { type Diagnostic, type FieldPath, type Finding, formatPath, quote } from './findings.js';
import { readDocuments, type SourceDocument } from './text/documents.js';
import { decodeBytes } from './text/encoding.js';
import { TextError } from './text/limits.js';

const HOLDS_SECRET = /kind["']?\s*:\s*["']?Secret/;

/** Gives a finding its file and line. */
export type Place = (finding: Finding) => Diagnostic;

/** One object of a file: a document, or an item of a List. */
export interface Entry {
  value: unknown;
  place: Place;
}

/** With none, the diagnostics say why. */
export function readEntries(
  content: string | Uint8Array,
  file: string,
): { entries: Entry[]; diagnostics: Diagnostic[] } {
  try {
    const { documents, repeatedKeys } = readDocuments(content);
    const entries = documents.flatMap((document) => entriesOf(document, file));
    if (entries.length === 0)
      throw new TextError('holds no pod; to stop its pods, remove the file');
    const diagnostics = repeatedKeys.map(({ key, line }): Diagnostic => ({
      severity: 'warning',
      file,
      line,
      message: `${quote(key)} is given again, and this value replaces the earlier one`,
    }));
    return { entries, diagnostics };
  } catch (thrown) {
    if (!(thrown instanceof TextError)) throw thrown;
    const text = typeof content === 'string' ? content : decodeBytes(content);
    const message =
      thrown.quotesText && HOLDS_SECRET.test(text)
        ? 'is not valid YAML or JSON (the details are withheld, as they may quote a Secret): check the indentation, and put the value in single quotes'
        : thrown.message;
    return { entries: [], diagnostics: [{ severity: 'error', file, line: thrown.line, message }] };
  }
}

function entriesOf({ value, lineOf }: SourceDocument, file: string): Entry[] {
  const entry = (item: unknown, prefix: FieldPath): Entry => ({
    value: item,
    place: ({ severity, path, message }) => {
      // A slip can make a Secret's value part of a key, so there the line has to do.
      const isSecret = isRecord(item) && item.kind === 'Secret' && path[0] !== 'metadata';
      const shown = isSecret ? path.slice(0, 1).filter((step) => /^\w+$/.test(String(step))) : path;
      const line = lineOf([...prefix, ...path]);
      return { severity, file, line, field: formatPath([...prefix, ...shown]), message };
    },
  });
  if (Array.isArray(value)) return value.map((item, index) => entry(item, [index]));
  if (!isRecord(value) || (value.kind !== 'List' && value.kind !== 'PodList'))
    return [entry(value, [])];
  // The items of a typed list, as an API server sends it, do not repeat their kind.
  const implied = value.kind === 'PodList' ? { apiVersion: 'v1', kind: 'Pod' } : {};
  return (Array.isArray(value.items) ? value.items : []).map((item: unknown, index) =>
    entry(isRecord(item) ? { ...implied, ...item } : item, ['items', index]),
  );
}
