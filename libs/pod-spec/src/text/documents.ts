import { Composer, CST, Lexer, LineCounter, Parser, type YAMLError } from 'yaml';
import type { FieldPath } from '../findings.js';
import { decodeText, lineAt, pasteDamage } from './encoding.js';
import {
  MAX_DEPTH,
  MAX_LINES,
  MAX_DOCUMENTS,
  MAX_QUOTED_CHARACTERS,
  MAX_TOKENS,
  TextError,
} from './limits.js';
import { looseLexer } from './loose-lexer.js';
import { ValueReader } from './values.js';

const UNCOUNTED_TOKENS = new Set(['scalar', 'space', 'newline', 'comment']);

export interface SourceDocument {
  value: unknown;
  lineOf: (path: FieldPath) => number;
}

export interface SourceFile {
  /** Empty documents are left out. */
  documents: SourceDocument[];
  repeatedKeys: { key: string; line: number }[];
}

/** Reads YAML or JSON within the limits, or throws a `TextError`. */
export function readDocuments(content: string | Uint8Array): SourceFile {
  const text = separateJson(decodeText(content));
  try {
    return read(text, () => new Lexer());
  } catch (error) {
    if (!(error instanceof TextError && error.quotesText)) throw error;
    try {
      return read(text, looseLexer);
    } catch {
      // Only the strict reading knows the line of a quote or a bracket that was left open.
      throw error;
    }
  }
}

function read(text: string, newLexer: () => Lexer): SourceFile {
  checkSize(text, newLexer());
  const lines = new LineCounter();
  const lineOfOffset = (offset: number): number => lines.linePos(offset).line;
  const reader = new ValueReader(lineOfOffset);
  // Scalars, merges and repeated keys are the reader's job: the library's ways are not
  // Kubernetes', and its checks of keys and aliases take quadratic time.
  const composer = new Composer({ schema: 'failsafe', uniqueKeys: false, resolveKnownTags: false });
  const documents: SourceDocument[] = [];
  const tokens = parse(text, newLexer(), lines);
  for (const { contents, errors } of composer.compose(tokens, true, text.length)) {
    const [failure] = errors;
    if (failure) {
      const line = lineOfOffset(Math.min(failure.pos[0], text.length - 1));
      const written = text.slice(lines.lineStarts[line - 1], lines.lineStarts[line]);
      throw explained(failure, written, line);
    }
    const value = reader.read(contents);
    if (value === null) continue;
    if (documents.length === MAX_DOCUMENTS) throw tooMany(`${MAX_DOCUMENTS} documents`);
    const firstLine = lineOfOffset(contents?.range[0] ?? 0);
    documents.push({ value, lineOf: (path) => reader.lineOf(value, path) ?? firstLine });
  }
  return { documents, repeatedKeys: reader.repeatedKeys };
}

/** `jq` prints one object after another. Each becomes a document, on the line that it had. */
function separateJson(text: string): string {
  return /^\s*\{/.test(text) ? text.replace(/\}([ \t\n]{0,80}\n)\{/g, '}$1--- {') : text;
}

/** Counting is cheap and keeps nothing, so it comes before any tree is built. */
function checkSize(text: string, lexer: Lexer): void {
  if (text.length < MAX_TOKENS) return;
  if (lineAt(text, text.length - 1) > MAX_LINES) throw tooMany(`${MAX_LINES} lines`);
  let tokens = 0;
  let quoted = 0;
  let isScalar = false;
  for (const token of lexer.lex(text)) {
    // A marker comes before each unquoted scalar, whatever that starts with.
    const type: CST.TokenType | null = isScalar ? null : CST.tokenType(token);
    isScalar = type === 'scalar';
    if (type !== null && UNCOUNTED_TOKENS.has(type)) continue;
    if (++tokens > MAX_TOKENS) throw tooMany(`${MAX_TOKENS} YAML tokens`);
    if (type?.endsWith('-quoted-scalar')) quoted += token.length;
    if (quoted > MAX_QUOTED_CHARACTERS) throw tooMany('2 MiB of text in quotes');
  }
}

function tooMany(limit: string): TextError {
  return new TextError(`has more than ${limit}: split it into several files`);
}

function* parse(text: string, lexer: Lexer, lines: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  for (const token of lexer.lex(text)) {
    yield* parser.next(token);
    if (parser.stack.length > MAX_DEPTH) {
      throw new TextError(
        `is nested more than ${MAX_DEPTH} levels deep`,
        lineAt(text, parser.offset),
      );
    }
  }
  yield* parser.end();
}

function explained({ code, message }: YAMLError, written: string, line: number): TextError {
  const damage = pasteDamage(written);
  if (damage) return new TextError(damage, line);
  if (written.trimStart().startsWith('//'))
    return new TextError('has a // comment: start it with # instead', line);
  if (code === 'TAB_AS_INDENT')
    return new TextError('YAML is indented with spaces, not tabs', line);
  const hint =
    code === 'BLOCK_AS_IMPLICIT_KEY'
      ? '; check the indentation, and put text that has ": " in quotes'
      : '';
  return new TextError(`is not valid YAML or JSON: ${message.slice(0, 200)}${hint}`, line, true);
}
