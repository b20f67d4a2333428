import type { Env } from '@caulk/env';
import {
  formatDiagnostic,
  fullName,
  settleClashes,
  SKIPPED,
  type SourcePod,
} from '@caulk/pod-spec';
import type { SourceObject } from '@caulk/pod-spec/objects';
import type { Config } from '@caulk/service';
import type { Listing } from './listing.js';
import { ManifestFile } from './manifest-file.js';
import type { StoredManifests } from './store.js';
import { removalHoldMs } from './unfinished.js';

/** What is known of a manifest directory, from one listing to the next. */
export class Source {
  pods: SourcePod[] = [];
  /** In the order of their files' names. Two files may have the same one. */
  objects: SourceObject[] = [];
  readonly #env: Env;
  readonly #config: Config;
  readonly #files = new Map<string, ManifestFile>();
  #inUse: Map<string, string>;
  #clashes: string[] = [];
  #skipped: string[] = [];
  #revision = 0;

  constructor(env: Env, config: Config, stored: StoredManifests | undefined) {
    this.#env = env;
    this.#config = config;
    // The node's name is part of each pod's.
    const { files = [], inUse = [] } = stored?.nodeName === config.nodeName ? stored : {};
    for (const { path, ...lastGood } of files) {
      this.#files.set(path, new ManifestFile(this.#env, path, config, lastGood));
    }
    this.#inUse = new Map(inUse);
    this.#choose();
  }

  /** Rises whenever there is something new to store. */
  get revision(): number {
    return this.#revision;
  }

  /** True while a file is missing, but may yet come back. */
  get awaitsFile(): boolean {
    return [...this.#files.values()].some(({ missing }) => missing);
  }

  /** When a hold ends, on the monotonic clock. */
  get dueAt(): number {
    return [...this.#files.values()].reduce((first, { dueAt }) => Math.min(first, dueAt), Infinity);
  }

  changedAt(path: string): number {
    return this.#files.get(path)?.changedAt ?? Infinity;
  }

  async update(listing: Listing, signal: AbortSignal): Promise<void> {
    const revision = this.#revision;
    for (const [path, file] of this.#files) {
      if (listing.files.has(path) || !file.staysAway(removalHoldMs(path, listing))) continue;
      this.#files.delete(path);
      if (file.lastGood) this.#revision++;
    }
    // One by one, so that only one file's text is in memory.
    for (const [path, listed] of listing.files) {
      signal.throwIfAborted();
      const file = this.#files.get(path) ?? new ManifestFile(this.#env, path, this.#config);
      this.#files.set(path, file);
      const before = file.lastGood;
      await file.refresh(listed);
      if (file.lastGood !== before) this.#revision++;
    }
    this.#skipped = listing.skipped;
    if (this.#revision !== revision) this.#choose();
  }

  notes(): string[] {
    return [...this.#files.values()].flatMap((file) => file.notes());
  }

  problems(): string[] {
    return [
      ...[...this.#files.values()].flatMap((file) => file.problems()),
      ...this.#clashes,
      ...this.#skipped.map((path) =>
        formatDiagnostic({ severity: 'warning', file: path, message: SKIPPED }),
      ),
    ];
  }

  toStored(): StoredManifests {
    const files = [...this.#files.values()].flatMap(({ path, lastGood }) =>
      lastGood ? [{ path, ...lastGood }] : [],
    );
    return { nodeName: this.#config.nodeName, files, inUse: [...this.#inUse] };
  }

  #choose(): void {
    const candidates = [...this.#files.values()].flatMap(({ path, lastGood }) =>
      (lastGood?.pods ?? []).map((pod) => ({ pod, origin: path })),
    );
    const { pods, clashes } = settleClashes(candidates, this.#inUse);
    this.pods = pods;
    this.objects = [...this.#files.keys()]
      .sort()
      .flatMap((origin) =>
        (this.#files.get(origin)?.lastGood?.objects ?? []).map((object) => ({ object, origin })),
      );
    this.#clashes = clashes.map(formatDiagnostic);
    this.#inUse = new Map(pods.map(({ pod, origin }) => [fullName(pod), origin]));
  }
}
