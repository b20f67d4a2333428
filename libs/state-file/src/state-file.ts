import { dirname } from 'node:path';
import type { Env } from '@caulk/env';
import { coalesced, messageOf } from '@caulk/scope';
import { replaceIfChanged } from './replace-if-changed.js';

type Storage = Pick<Env, 'disk' | 'clock'>;

export interface StateFormat<T> {
  /** The version that is written. */
  version: number;
  /** Checks the stored data, and migrates it if it has an older version. Throws if it is bad. */
  parse: (data: unknown, version: number) => T;
}

/** The file was unreadable, and has been kept under another name. */
export class CorruptStateError extends Error {
  override readonly name = 'CorruptStateError';
  readonly keptAs: string;

  constructor(path: string, keptAs: string, cause: unknown) {
    super(`${path} is damaged (${messageOf(cause)}), and was set aside as ${keptAs}`, { cause });
    this.keptAs = keptAs;
  }
}

export class NewerStateError extends Error {
  override readonly name = 'NewerStateError';
}

/** A JSON file, `{version, data}`, that only its owner can read and that is replaced atomically. */
export class StateFile<T> {
  readonly path: string;
  readonly #env: Storage;
  readonly #format: StateFormat<T>;
  readonly #flush = coalesced(() => this.#store());
  #latest: { data: T } | undefined;
  /** Of the last text that was stored, which most often shows a change with no look at the file. */
  #storedLength: number | undefined;

  constructor(env: Storage, path: string, format: StateFormat<T>) {
    this.#env = env;
    this.path = path;
    this.#format = format;
  }

  /**
   * Undefined if there is no file. A damaged one is set aside and throws `CorruptStateError`.
   * One from a later release is left alone and throws `NewerStateError`.
   */
  async read(): Promise<T | undefined> {
    const content = await this.#env.disk.read(this.path);
    if (!content) return undefined;
    try {
      return this.#decode(content.toString());
    } catch (error) {
      if (error instanceof NewerStateError) throw error;
      throw new CorruptStateError(this.path, await setAside(this.#env, this.path), error);
    }
  }

  /** `read`, for a caller that can go on without a damaged file. */
  async readUnlessDamaged(onDamage: (error: CorruptStateError) => void): Promise<T | undefined> {
    try {
      return await this.read();
    } catch (error) {
      if (!(error instanceof CorruptStateError)) throw error;
      onDamage(error);
      return undefined;
    }
  }

  /** Resolves once this value, or a later one, is on disk. One that is there already needs no room. */
  write(data: T): Promise<void> {
    this.#latest = { data };
    return this.#flush();
  }

  /** Takes its turn after earlier writes, so none of them can bring the file back. */
  remove(): Promise<void> {
    this.#latest = undefined;
    return this.#flush();
  }

  /** The text that `write` stores. */
  encode(data: T): string {
    return `${JSON.stringify({ version: this.#format.version, data })}\n`;
  }

  #decode(text: string): T {
    const { version, data } = parseQuietly(text) as { version?: unknown; data?: unknown };
    if (typeof version !== 'number') throw new Error('it has no format version');
    if (version > this.#format.version) {
      throw new NewerStateError(
        `${this.path} has format version ${version}, and this release reads up to ${this.#format.version}: run the newer release again`,
      );
    }
    return this.#format.parse(data, version);
  }

  async #store(): Promise<void> {
    const { disk } = this.#env;
    const lastLength = this.#storedLength;
    this.#storedLength = undefined;
    if (this.#latest) {
      const text = this.encode(this.#latest.data);
      const differs = lastLength !== undefined && lastLength !== text.length;
      await (differs ? disk.replace(this.path, text) : replaceIfChanged(disk, this.path, text));
      this.#storedLength = text.length;
    } else {
      await disk.remove(this.path);
      await disk.sync(dirname(this.path));
    }
  }
}

/** The parser's own error quotes the text, which may hold a password or a Secret. */
function parseQuietly(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error('it is not JSON');
  }
}

/** Renames a damaged file so that it can be examined, and returns the new path. */
export async function setAside({ disk, clock }: Storage, path: string): Promise<string> {
  const keptAs = `${path}.corrupt-${clock.now()}`;
  await disk.rename(path, keptAs);
  return keptAs;
}
