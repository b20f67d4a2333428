import {
  type MountedVolume,
  volumeMounted,
  type VolumeStats,
  volumeUnmounted,
  type VolumeView,
  volumeWarning,
} from '@caulk/contracts';
import { mountAt } from '@caulk/node';
import { messageOf, type Scope } from '@caulk/scope';
import type { Attempt, Context, Mounter, Wish } from './context.js';
import { DriverError } from './csi/drivers.js';
import { isPresent } from './mount-points.js';
import { Retries } from './retries.js';

/** A try that lasts this long is past what the last one failed at. */
const STALE_FAILURE_MS = 5_000;
/** So that measuring does not compete with the pod's start. */
const FIRST_MEASURE_MS = 1_000;

type Phase =
  /** Nobody has asked for it, or its run has finished. It stays as it is. */
  | { is: 'found'; isCheckDue?: boolean }
  | { is: 'mounting'; wish: Wish }
  | { is: 'mounted'; wish: Wish; isSyncDue: boolean; isMountPoint: boolean; relabel: boolean }
  | { is: 'unmounting' };

export interface Neighbours {
  /** Another pod that has begun to mount the same volume. */
  holderBeside(volume: PodVolume): PodVolume | undefined;
  changed(): void;
}

/** One volume of one pod, with the task that brings it to what was last asked for. */
export class PodVolume {
  readonly mounter: Mounter;
  /** Something of it may be on the node. */
  hasBegun: boolean;
  /** The failure that pod-runner was last told of. */
  told: string | undefined;
  readonly #context: Context;
  readonly #neighbours: Neighbours;
  readonly #retries = new Retries();
  #phase: Phase = { is: 'found' };
  /** A container may have had it. */
  #wasGiven: boolean;
  #lastWish: Wish | undefined;
  /** Owns the work that is done for the present phase. */
  #work: Scope | undefined;
  #measuring: Scope | undefined;
  #awaited = 'its turn';
  #stats: VolumeStats | undefined;

  constructor(context: Context, neighbours: Neighbours, mounter: Mounter, wasFound: boolean) {
    this.#context = context;
    this.#neighbours = neighbours;
    this.mounter = mounter;
    this.hasBegun = this.#wasGiven = wasFound;
  }

  get wish(): Wish | undefined {
    return 'wish' in this.#phase ? this.#phase.wish : undefined;
  }

  get state(): Phase['is'] {
    return this.#phase.is;
  }

  get failure(): string | undefined {
    return this.#retries.failure;
  }

  /** Why it is not yet as it was asked to be. */
  get message(): string | undefined {
    const isBusy = this.state === 'mounting' || this.state === 'unmounting';
    return this.failure ?? (isBusy ? `waiting for ${this.#awaited}` : undefined);
  }

  get mounted(): Omit<MountedVolume, 'name'> | undefined {
    const phase = this.#phase;
    return phase.is === 'mounted' ? { path: this.mounter.path, relabel: phase.relabel } : undefined;
  }

  get view(): VolumeView {
    const { name, claim } = this.#lastWish ?? {};
    const { place, csi } = this.mounter;
    return {
      ...this.#about,
      volumeHandle: csi?.volumeHandle,
      volumeMode: place.isBlock ? 'Block' : 'Filesystem',
      name,
      claim: claim && { namespace: claim.namespace, name: claim.name },
      state: this.state,
      message: this.message,
      stats: this.#stats,
    };
  }

  get #about(): Pick<VolumeView, 'volume' | 'kind' | 'driver' | 'path'> & Pick<Wish, 'pod'> {
    const { place, csi, path } = this.mounter;
    const pod = this.#lastWish?.pod ?? { uid: place.uid, name: '', namespace: '' };
    return { volume: place.volume, kind: place.kind, driver: csi?.driver, path, pod };
  }

  want(wish: Wish): void {
    const phase = this.#phase;
    this.#lastWish = wish;
    if (phase.is === 'mounted')
      Object.assign(phase, { wish, isSyncDue: phase.isSyncDue || wish.running });
    else if (phase.is === 'mounting') phase.wish = wish;
    else this.#enter({ is: 'mounting', wish });
    this.#retries.wake();
  }

  /** Its run has finished. What is on the node waits for pod-runner, which has subPaths in it. */
  abandon(): void {
    if (this.wish) this.#enter({ is: 'found', isCheckDue: true });
  }

  unmount(): void {
    if (this.state !== 'unmounting') this.#enter({ is: 'unmounting' });
  }

  /** What it failed for may have changed. */
  retryNow(): void {
    this.#retries.wake(true);
  }

  /** A mount that has gone must not be given to a container, which would write to the node's disk. */
  async verify(): Promise<void> {
    const phase = this.#phase;
    if (phase.is !== 'mounted' || !phase.isMountPoint) return;
    if ((await mountAt(this.#context.env.disk, this.mounter.path)) || this.#phase !== phase) return;
    this.#context.stagings.doubt(this.mounter.key);
    this.#enter({ is: 'mounting', wish: phase.wish });
  }

  /** Resolves when nothing of it is left. */
  async live(scope: Scope): Promise<void> {
    const hasWork = (): boolean => {
      const phase = this.#phase;
      if (phase.is === 'found') return phase.isCheckDue ?? false;
      return phase.is !== 'mounted' || phase.isSyncDue;
    };
    for (;;) {
      await this.#retries.until(scope, hasWork);
      const phase = this.#phase;
      try {
        if (phase.is === 'unmounting') await this.#tearDown(scope);
        else if (phase.is === 'found') await this.#unmountIfUnused(phase);
        else await this.#setUp(scope, phase);
        if (this.#phase === phase) this.#retries.succeed();
        // At once, so that no request can come between and find a volume whose task has ended.
        if (this.#phase === phase && phase.is === 'unmounting') {
          scope.end();
          return;
        }
      } catch (error) {
        scope.throwIfAborted();
        if (this.#phase === phase) this.#fail(scope, error);
      }
      this.#neighbours.changed();
    }
  }

  #enter(phase: Phase): void {
    this.#phase = phase;
    this.#work?.end();
    this.#measuring?.end();
    this.#stats = undefined;
    this.#retries.succeed();
    this.#retries.wake();
  }

  #fail(scope: Scope, error: unknown): void {
    if (!this.#retries.fail(scope, error)) return;
    // Just after a start, the driver has yet to register, and that is no news.
    if (this.state === 'mounted' || (this.wish?.running && error instanceof DriverError))
      this.#warn('FailedMount', `it stays mounted as it is: ${messageOf(error)}`);
    if (this.state !== 'unmounting') return;
    this.#context.service.log.warn(
      `${this.mounter.path} cannot be unmounted: ${messageOf(error)}. Still trying`,
    );
  }

  #warn(reason: string, about: string): void {
    const { bus, log } = this.#context.service;
    const { pod } = this.#about;
    const message = `volume "${this.#lastWish?.name ?? this.mounter.place.volume}": ${about}`;
    bus.publish(volumeWarning, { ...this.#about, reason, message });
    log.warn({ pod: `${pod.namespace}/${pod.name}`, reason }, message);
  }

  async #setUp(settling: Scope, phase: Extract<Phase, { wish: Wish }>): Promise<void> {
    const { service, env, metrics } = this.#context;
    const { mounter } = this;
    await using scope = (this.#work = settling.child('attempt'));
    const attempt: Attempt = {
      scope,
      settling,
      wish: phase.wish,
      awaiting: (what) => (this.#awaited = what),
      warn: (reason, message) => this.#warn(reason, message),
    };
    if (phase.is === 'mounted') {
      phase.isSyncDue = false;
      await mounter.sync?.(attempt).catch((error: unknown) => {
        phase.isSyncDue = true;
        throw error;
      });
      return;
    }
    const isExclusive = phase.wish.volume.accessModes.includes('ReadWriteOncePod');
    if (isExclusive && !this.hasBegun && this.#neighbours.holderBeside(this)) {
      throw new Error(
        'volume uses the ReadWriteOncePod access mode and is already in use by another pod',
      );
    }
    this.hasBegun = true;
    scope.after(STALE_FAILURE_MS, () => (this.#retries.failure = undefined));
    await metrics.timed('volume_mount', this.#about, () => mounter.setUp(attempt));
    const entry = mounter.place.isBlock ? undefined : await mountAt(env.disk, mounter.path);
    scope.throwIfAborted();
    const relabel = mounter.place.kind !== 'nfs' && !!entry?.options.includes('seclabel');
    this.#enter({
      is: 'mounted',
      wish: phase.wish,
      isSyncDue: false,
      isMountPoint: !!entry,
      relabel,
    });
    this.#wasGiven = true;
    this.#measuring = settling.task('figures', '', (task) => this.#measure(task));
    service.bus.publish(volumeMounted, this.#about);
  }

  /** pod-runner asks only for what it sees in the pod's directory, and may have looked already. */
  async #unmountIfUnused(phase: Extract<Phase, { is: 'found' }>): Promise<void> {
    const { env, layout } = this.#context;
    const mayBeInUse =
      this.#wasGiven && (await isPresent(env.disk, layout.podVolume(this.mounter.place)));
    phase.isCheckDue = false;
    if (!mayBeInUse && this.#phase === phase) this.unmount();
  }

  async #tearDown(scope: Scope): Promise<void> {
    if (!this.hasBegun) return;
    const { service, metrics } = this.#context;
    const { csi } = this.mounter;
    this.#awaited = csi ? `NodeUnpublishVolume of ${csi.driver}` : 'umount';
    await metrics.timed('volume_unmount', this.#about, () => this.mounter.tearDown(scope));
    service.bus.publish(volumeUnmounted, this.#about);
  }

  async #measure(scope: Scope): Promise<void> {
    const { config, log } = this.#context.service;
    const periodMs = config.volumeStatsAggPeriodMs;
    if (!this.mounter.measure || periodMs <= 0) return;
    for (let waitMs = Math.min(periodMs, FIRST_MEASURE_MS); ; waitMs = periodMs) {
      await scope.sleep(waitMs);
      const figures = await this.mounter.measure(scope).catch((error: unknown) => {
        log.debug(`${this.mounter.path} has no figures: ${messageOf(error)}`);
      });
      scope.throwIfAborted();
      this.#stats = figures ? { ...figures, time: scope.clock.now() } : undefined;
    }
  }
}
