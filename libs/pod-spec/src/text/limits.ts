const MIB = 1024 * 1024;

export const MAX_MANIFEST_BYTES = 10 * MIB;
export const TOO_LARGE = 'is larger than 10 MiB, the limit for a manifest';

// These bound how long a file holds the agent up.
// The parser takes some hundred bytes of memory for a token, and 32 for a quoted character.
export const MAX_TOKENS = 100_000;
export const MAX_LINES = 200_000;
export const MAX_DOCUMENTS = 1_000;
export const MAX_QUOTED_CHARACTERS = 2 * MIB;
export const MAX_DEPTH = 100;
/** With aliases expanded. */
export const MAX_VALUES = 100_000;

/** Text that cannot be read as YAML or JSON at all. */
export class TextError extends Error {
  override readonly name = 'TextError';
  readonly line: number | undefined;
  /** Whether the message may have a piece of the file in it. */
  readonly quotesText: boolean;

  constructor(message: string, line?: number, quotesText = false) {
    super(message);
    this.quotesText = quotesText;
    this.line = line;
  }
}
