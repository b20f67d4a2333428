import { Composer, type Document, parseAllDocuments, Parser } from 'yaml';
import { looseLexer } from './loose-lexer.js';

/** The documents of a config file. Their errors are the strict reading's, which has the right lines. */
export function parseSettings(
  text: string,
  options: Parameters<typeof parseAllDocuments>[1] = {},
): Document.Parsed[] {
  const isValid = (all: Document[]): boolean => all.every(({ errors }) => errors.length === 0);
  const strict = parseAllDocuments(text, options);
  if (isValid(strict)) return strict;
  const parser = new Parser();
  const tokens = [...looseLexer().lex(text)].flatMap((token) => [...parser.next(token)]);
  const loose = [...new Composer(options).compose([...tokens, ...parser.end()])];
  return isValid(loose) ? loose : strict;
}
