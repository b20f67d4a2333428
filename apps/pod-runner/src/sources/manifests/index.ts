import { podDigest, type SourcePod } from '@caulk/pod-spec';
import type { SourceObject } from '@caulk/pod-spec/objects';
import { messageOf, retry, type Scope, Wakeup } from '@caulk/scope';
import { handoverFile, type ManifestHistory, type Service } from '@caulk/service';
import type { StateFile } from '@caulk/state-file';
import { listManifests } from './listing.js';
import { Source } from './source.js';
import { manifestStore, type StoredManifests } from './store.js';
import { Watches } from './watches.js';

/** Lets the few system calls of one save land before a file is read. */
const SETTLE_MS = 10;
const RETRY_MS = 1_000;
const STALLED_MS = 30_000;

export interface RevisedPod extends SourcePod {
  /** Changes with each edit, even if the manifest sets its own UID. */
  revision: string;
  history: ManifestHistory;
}

export interface SourceState {
  /** False until the source has been read. Until then, a pod's absence means nothing. */
  ready: boolean;
  /** At most one for each full name and UID. An unchanged pod stays the same object. */
  pods: RevisedPod[];
  objects: SourceObject[];
}

/** Calls `onChange` with the whole state, at first and after each change. */
export function watchManifests(service: Service, onChange: (state: SourceState) => void): void {
  const { staticPodPath } = service.config;
  service.scope.task('manifests', staticPodPath ?? '', async (scope) => {
    if (staticPodPath) return new ManifestWatcher(service, scope, staticPodPath, onChange).run();
    // Not before the caller has returned.
    await scope.sleep(0);
    onChange({ ready: true, pods: [], objects: [] });
  });
}

class ManifestWatcher {
  readonly #service: Service;
  readonly #scope: Scope;
  readonly #path: string;
  readonly #onChange: (state: SourceState) => void;
  readonly #store: StateFile<StoredManifests>;
  readonly #wakeup = new Wakeup();
  #watchScope: Scope | undefined;
  #published: SourceState | undefined;
  #storedRevision = 0;
  #kubeletReadUntil = 0;
  #scanBeganAt = Infinity;
  #problems: string[] = [];
  #notes = new Set<string>();

  constructor(
    service: Service,
    scope: Scope,
    path: string,
    onChange: (state: SourceState) => void,
  ) {
    this.#service = service;
    this.#scope = scope;
    this.#path = path;
    this.#onChange = onChange;
    this.#store = manifestStore(service);
    service.addProblems(scope, () => this.#problems);
    service.addHealthCheck(scope, () =>
      scope.clock.monotonic() - this.#scanBeganAt > STALLED_MS
        ? `${path} does not answer: mend its disk`
        : undefined,
    );
  }

  async run(): Promise<never> {
    const { env, config } = this.#service;
    const { fileCheckFrequencyMs } = config;
    const source = new Source(env, config, await this.#load());
    this.#kubeletReadUntil = await this.#readHandover();
    for (;;) {
      const problems: string[] = [];
      this.#scanBeganAt = this.#scope.clock.monotonic();
      const wasRead = await this.#scan(source, problems);
      this.#scanBeganAt = Infinity;
      this.#publish(source, wasRead);
      await this.#save(source, problems);
      this.#report([...problems, ...source.problems()]);
      this.#note(source.notes());
      const dueInMs = wasRead ? Math.ceil(source.dueAt - this.#scope.clock.monotonic()) : RETRY_MS;
      if (await this.#wakeup.wait(this.#scope, Math.min(dueInMs, fileCheckFrequencyMs))) {
        await this.#scope.sleep(SETTLE_MS);
      }
    }
  }

  /** Without the last good pods a broken file would look removed, so this does not give up. */
  #load(): Promise<StoredManifests | undefined> {
    const onFailure = (error: unknown): void => {
      this.#report([`no manifest is read until ${this.#store.path} can be: ${messageOf(error)}`]);
    };
    return retry(this.#scope, { firstDelayMs: RETRY_MS, maxDelayMs: 30_000, onFailure }, () =>
      this.#store.readUnlessDamaged((error) => this.#service.log.warn(error.message)),
    );
  }

  /** Without it, the worst is that a kubelet's pod whose file was touched is restarted. */
  async #readHandover(): Promise<number> {
    const { env, config, log } = this.#service;
    const handover = await handoverFile(env, config.rootDir)
      .read()
      .catch((error: unknown) => log.warn(messageOf(error)));
    return handover?.kubeletReadUntil ?? 0;
  }

  async #scan(source: Source, problems: string[]): Promise<boolean> {
    const earlier = this.#watchScope;
    this.#watchScope = this.#scope.child('watches');
    const { disk } = this.#service.env;
    const watches = new Watches(this.#watchScope, disk, this.#wakeup.notify);
    try {
      const listing = await listManifests(disk, this.#path, watches);
      await source.update(listing, this.#scope.signal);
      if (watches.failure) {
        problems.push(
          `${this.#path}: changes show only at each rescan (${watches.failure}): raise the fs.inotify limits`,
        );
      }
      return true;
    } catch (error) {
      this.#scope.throwIfAborted();
      problems.push(
        `${this.#path} cannot be read, so its pods stay as they are: ${messageOf(error)}`,
      );
      return false;
    } finally {
      await earlier?.close();
    }
  }

  #publish(source: Source, wasRead: boolean): void {
    const { pods, objects } = source;
    const last = this.#published;
    // A file that was removed while the agent was down must not start its pod for a moment.
    if (!last?.ready && wasRead && source.awaitsFile) return;
    const ready = wasRead || last?.ready === true;
    const samePods =
      pods.length === last?.pods.length &&
      pods.every(({ pod }, index) => pod === last.pods[index]?.pod);
    const sameObjects =
      objects.length === last?.objects.length &&
      objects.every(({ object }, index) => object === last.objects[index]?.object);
    if ((samePods && sameObjects && ready === last.ready) || this.#scope.aborted) return;
    const known = new Map(last?.pods.map((entry) => [entry.pod, entry]));
    const revised = pods.map(
      (entry) =>
        known.get(entry.pod) ?? {
          ...entry,
          revision: podDigest(entry.pod),
          history: {
            changedAt: source.changedAt(entry.origin),
            kubeletReadUntil: this.#kubeletReadUntil,
          },
        },
    );
    this.#published = { ready, pods: revised, objects };
    try {
      this.#onChange(this.#published);
    } catch (error) {
      this.#scope.report(error);
    }
  }

  async #save(source: Source, problems: string[]): Promise<void> {
    const { revision } = source;
    if (revision === this.#storedRevision) return;
    try {
      await this.#store.write(source.toStored());
      this.#storedRevision = revision;
    } catch (error) {
      problems.push(
        `the last good manifests cannot be stored in ${this.#store.path}: ${messageOf(error)}`,
      );
    }
  }

  #note(notes: string[]): void {
    for (const note of notes) if (!this.#notes.has(note)) this.#service.log.info(note);
    this.#notes = new Set(notes);
  }

  #report(problems: string[]): void {
    const known = new Set(this.#problems);
    for (const problem of problems) if (!known.has(problem)) this.#service.log.warn(problem);
    this.#problems = problems;
  }
}
