import { createHash } from 'node:crypto';
import type { Env } from '@caulk/env';
import {
  decodeBytes,
  type Diagnostic,
  formatDiagnostic,
  isError,
  type Pod,
  podDigest,
  readManifest,
  readStandaloneManifest,
} from '@caulk/pod-spec';
import type { ManifestObject } from '@caulk/pod-spec/objects';
import { type Config, manifestChangedAt } from '@caulk/service';
import { type Listed, readWhole } from './listing.js';
import { completeness, SAVE_HOLD_MS } from './unfinished.js';

/** Time stamps are coarse, so a second write this soon may leave a file's stamp as it was. */
const STAMP_RESOLUTION_MS = 2_000;
const MAX_REMEMBERED_BYTES = 256 * 1024;
const MAX_PROBLEMS_PER_FILE = 5;

export interface LastGood {
  /** The start of the file, to tell a half-written copy of it by. */
  text: string;
  pods: Pod[];
  objects?: ManifestObject[] | undefined;
}

/** One path in the source: what it last held, and what is wrong with it now. */
export class ManifestFile {
  readonly path: string;
  lastGood: LastGood | undefined;
  /** When to look again, even if no event comes. On the monotonic clock. */
  dueAt = Infinity;
  /** When it was last changed in any way, as far as is known. */
  changedAt = Infinity;
  readonly #env: Env;
  readonly #config: Config;
  #diagnostics: Diagnostic[] = [];
  #stamp: string | undefined;
  #contentHash: string | undefined;
  #doubted: { hash: string; until: number } | undefined;
  #missingSince: number | undefined;

  constructor(env: Env, path: string, config: Config, lastGood?: LastGood) {
    this.#env = env;
    this.path = path;
    this.#config = config;
    this.lastGood = lastGood;
  }

  get missing(): boolean {
    return this.#missingSince !== undefined;
  }

  /** Notes that the file is not there. True once it has been away for `holdMs`. */
  staysAway(holdMs: number): boolean {
    this.#missingSince ??= this.#env.clock.monotonic();
    this.#stamp = undefined;
    this.dueAt = this.#missingSince + holdMs;
    return !this.lastGood || this.#env.clock.monotonic() >= this.dueAt;
  }

  async refresh(listed: Listed): Promise<void> {
    this.#missingSince = undefined;
    this.dueAt = Infinity;
    if ('failure' in listed) {
      this.#fail(listed.failure);
      return;
    }
    if (listed.stamp === this.#stamp) return;
    const settled = Math.abs(this.#env.clock.now() - listed.changedAtMs) > STAMP_RESOLUTION_MS;
    const content = await readWhole(this.#env.disk, this.path, listed);
    if (!content) return;
    if ('failure' in content) {
      this.#fail(content.failure);
      return;
    }
    this.changedAt = await manifestChangedAt(this.#env.disk, this.path).catch(() => Infinity);
    const hash = createHash('sha256').update(content).digest('hex');
    if (hash !== this.#contentHash && !(await this.#take(content, hash))) return;
    this.#contentHash = hash;
    this.#stamp = settled ? listed.stamp : undefined;
    this.#doubted = undefined;
  }

  notes(): string[] {
    return this.#diagnostics.filter(({ severity }) => severity === 'note').map(formatDiagnostic);
  }

  problems(): string[] {
    const errors = this.#diagnostics.filter(isError);
    const all = [...errors, ...this.#diagnostics.filter(({ severity }) => severity === 'warning')];
    const lines = all.slice(0, MAX_PROBLEMS_PER_FILE).map(formatDiagnostic);
    if (all.length > lines.length) lines.push(`${this.path}: \`caulk validate\` shows more`);
    if (errors.length > 0 && this.lastGood) {
      lines.push(`${this.path}: its last good version stays in use until the file is mended`);
    }
    return lines;
  }

  /** False if it is too soon to say. */
  async #take(content: Buffer, hash: string): Promise<boolean> {
    const origin = {
      file: this.path,
      nodeName: this.#config.nodeName,
      seenAt: new Date(this.#env.clock.now()),
    };
    const read = this.#config.kubeconfig === undefined ? readStandaloneManifest : readManifest;
    const { pods, objects, diagnostics } = await read(content, origin);
    if (diagnostics.some(isError)) {
      this.#diagnostics = diagnostics;
      return true;
    }
    const verdict = this.lastGood ? completeness(content, this.lastGood.text) : 'whole';
    if (verdict === 'cut') {
      this.#fail(
        'looks half-written, as it stops in the middle of a line that it had before: if that is meant, end it with a line break',
      );
      return true;
    }
    if (verdict === 'doubtful') {
      if (this.#doubted?.hash !== hash)
        this.#doubted = { hash, until: this.#env.clock.monotonic() + SAVE_HOLD_MS };
      if (this.#env.clock.monotonic() < this.#doubted.until) {
        this.dueAt = this.#doubted.until;
        return false;
      }
    }
    // An unchanged pod stays the same object, with the time at which it was first seen.
    const known = new Map(this.lastGood?.pods.map((pod) => [podDigest(pod), pod]));
    this.lastGood = {
      text: decodeBytes(content.subarray(0, MAX_REMEMBERED_BYTES)),
      pods: pods.map((pod) => known.get(podDigest(pod)) ?? pod),
      ...(objects.length > 0 && { objects }),
    };
    this.#diagnostics = diagnostics;
    return true;
  }

  #fail(message: string): void {
    this.#diagnostics = [{ severity: 'error', file: this.path, message }];
    this.#stamp = this.#contentHash = undefined;
  }
}
