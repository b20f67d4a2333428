import type { LogOptions } from './options.js';
import { nanosOf, TIME } from './time.js';

const HEADER = new RegExp(`^${TIME} (stdout|stderr) ([^ ]{0,64}) `);
/** Four times what containerd writes. A longer record is passed on before its end has come. */
const MAX_HELD_BYTES = 64 * 1024;

type Options = Pick<LogOptions, 'timestamps' | 'limitBytes' | 'sinceNanos' | 'stream'>;

/**
 * Turns a CRI log file into what the container wrote. It works in Latin-1, where a character is a
 * byte, because the runtime splits lines even inside a UTF-8 character.
 */
export class LogDecoder {
  readonly #options: Options;
  #bytesLeft: number;
  #held = '';
  #atLineStart = true;
  /** What to do with the rest of a record whose header has been dealt with. */
  #record: 'full' | 'partial' | 'skipped' | undefined;

  constructor(options: Options) {
    this.#options = options;
    this.#bytesLeft = options.limitBytes ?? Infinity;
  }

  /** Whether `limitBytes` has been reached. */
  get done(): boolean {
    return this.#bytesLeft === 0;
  }

  push(bytes: Buffer): Buffer {
    const records = (this.#held + bytes.toString('latin1')).split('\n');
    this.#held = records.pop() ?? '';
    let output = '';
    for (const record of records) output += this.#decode(record) + this.#endRecord();
    if (this.#held.length > MAX_HELD_BYTES) output += this.#decodeHeld();
    return this.#limited(output);
  }

  /** At the end of a file: what there is of a record that was never finished. */
  flush(): Buffer {
    const output = this.#decodeHeld();
    this.#record = undefined;
    return this.#limited(output);
  }

  #decodeHeld(): string {
    const held = this.#held;
    this.#held = '';
    return this.#decode(held);
  }

  #decode(text: string): string {
    if (this.#record) return this.#record === 'skipped' ? '' : text;
    const { timestamps, sinceNanos, stream: wanted } = this.#options;
    const [header, seconds = '', fraction = '', zone = '', stream, tags = ''] =
      HEADER.exec(text) ?? [];
    const early =
      sinceNanos !== undefined && (nanosOf(seconds, fraction, zone) ?? -Infinity) < sinceNanos;
    if (header === undefined || early || (wanted && stream !== wanted)) {
      this.#record = 'skipped';
      return '';
    }
    this.#record = tags === 'P' || tags.startsWith('P:') ? 'partial' : 'full';
    const stamp =
      timestamps && this.#atLineStart ? `${seconds}.${fraction.padEnd(9, '0')}${zone} ` : '';
    this.#atLineStart = false;
    return stamp + text.slice(header.length);
  }

  #endRecord(): string {
    const endsLine = this.#record === 'full';
    this.#record = undefined;
    this.#atLineStart ||= endsLine;
    return endsLine ? '\n' : '';
  }

  #limited(output: string): Buffer {
    const bytes = Buffer.from(output.slice(0, this.#bytesLeft), 'latin1');
    this.#bytesLeft -= bytes.length;
    return bytes;
  }
}
