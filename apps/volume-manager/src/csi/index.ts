import {
  awaitAttachment,
  type CsiDriverSpec,
  type CsiSource,
  readCsiDriver,
} from '@caulk/contracts';
import { mountsWithin } from '@caulk/node';
import { NodeServiceCapability_RPC_Type as Capability } from '@caulk/proto/csi';
import type { Scope } from '@caulk/scope';
import type { Attempt, Context, Figures, Mounter } from '../context.js';
import { Expansion } from '../expansion.js';
import { applyFsGroup } from '../fs-group.js';
import type { Place } from '../layout.js';
import { DIRECTORY_MODE, isPresent } from '../mount-points.js';
import type { Driver } from './drivers.js';
import { growByDriver } from './expansion.js';
import { askFigures } from './figures.js';
import { identify } from './identify.js';
import { forgettingRefusal, undoing } from './outcomes.js';
import { blockPublication, mountPublication, type Publication } from './publication.js';
import { readRecord, writeRecord } from './records.js';
import { capabilityOf, needsFsGroup, podInfoOf, readSecret, readTokens } from './requests.js';
import { csiStage, forgetStaging } from './staging.js';

/** Longer than cluster-link waits before it says what for. */
const ATTACHMENT_TIMEOUT_MS = 30_000;

interface Calling {
  attempt: Attempt;
  source: CsiSource;
  spec: CsiDriverSpec;
  driver: Driver;
}

/** A CSI volume in one pod: persistent or inline, with files or as a device. */
export class CsiMounter implements Mounter {
  readonly place: Place;
  csi: Mounter['csi'];
  key: string;
  readonly #context: Context;
  readonly #publication: Publication;
  readonly #expansion: Expansion;
  #mayBePublished = false;
  #publishContext: Record<string, string> = {};

  constructor(context: Context, place: Place) {
    this.place = place;
    this.#context = context;
    this.#publication = (place.isBlock ? blockPublication : mountPublication)(context, place);
    this.#expansion = new Expansion(context);
    this.key = place.isBlock ? context.layout.csiDevice(place.volume) : this.path;
  }

  get path(): string {
    return this.#publication.path;
  }

  get isUnidentified(): boolean {
    return this.#mayBePublished && !this.csi;
  }

  async recover(): Promise<void> {
    const { disk } = this.#context.env;
    const { record, target } = this.#publication;
    this.#mayBePublished =
      (await this.#publication.isNoted()) || (await mountsWithin(disk, target)).length > 0;
    const found = await readRecord(disk, record);
    if (typeof found === 'object' && !this.csi) this.#become(found);
  }

  async setUp(attempt: Attempt): Promise<void> {
    const {
      claim,
      volume: { source },
    } = attempt.wish;
    if (source.kind !== 'csi') throw new Error('it is no longer a CSI volume');
    const csi = { driver: source.driver, volumeHandle: source.volumeHandle, inline: !claim };
    this.#become(csi);
    const spec = await this.#readSpec(attempt, source);
    const needsAttachment = !csi.inline && spec.attachRequired !== false;
    this.#become({ ...csi, needsAttachment });
    if (needsAttachment) await this.#awaitAttachment(attempt, source);
    await this.#publish(attempt, source, spec, !attempt.wish.running);
    await this.#expand(attempt, source);
  }

  /** A failure here changes nothing on disk, as the pod's containers are using the volume. */
  async sync(attempt: Attempt): Promise<void> {
    const { source } = attempt.wish.volume;
    if (source.kind !== 'csi') return;
    const spec = await this.#readSpec(attempt, source);
    if (spec.requiresRepublish && !this.place.isBlock)
      await this.#publish(attempt, source, spec, true);
    await this.#expand(attempt, source);
  }

  async tearDown(scope: Scope): Promise<void> {
    const { env, drivers, stagings } = this.#context;
    const publication = this.#publication;
    await this.recover();
    if (this.isUnidentified) {
      const found = await identify(scope, this.#context, this.place.volume, publication.target);
      if (found)
        this.#become({ driver: found.driver, volumeHandle: found.volumeHandle, inline: false });
    }
    const { csi } = this;
    if (!csi || !this.#mayBePublished) {
      await publication.beforeUnpublish?.(scope);
      await publication.forget().catch((cause: unknown) => {
        if (!this.isUnidentified) throw cause;
        const message = `its record in ${publication.record} cannot be read or rebuilt, so it stays in use: unmount ${publication.target}`;
        throw new Error(message, { cause });
      });
      return;
    }
    await stagings.inTurn({ scope, settling: scope }, this.key, async () => {
      await using driver = await drivers.open(scope, csi.driver);
      await publication.beforeUnpublish?.(scope);
      const request = { volumeId: csi.volumeHandle, targetPath: publication.target };
      await undoing(
        env.disk,
        publication.target,
        driver.call('NodeUnpublishVolume', (node) => node.call('nodeUnpublishVolume', request)),
      );
      await publication.forget();
    });
  }

  async measure(scope: Scope): Promise<Figures | undefined> {
    return this.csi && askFigures(scope, this.#context.drivers, this.csi, this.#publication.target);
  }

  #become(csi: NonNullable<Mounter['csi']>): void {
    // Also for an inline volume, as this refuses a driver's name that is no file's.
    const { directory } = this.#publication.staging(csi);
    if (!csi.inline) this.key = directory;
    // The stagings from before the start may have been kept for this one.
    if (this.isUnidentified) this.#context.stagings.wake();
    this.csi = { ...this.csi, ...csi };
    this.#context.inUseChanged();
  }

  async #readSpec({ scope, wish }: Attempt, { driver: name }: CsiSource): Promise<CsiDriverSpec> {
    const { bus } = this.#context.service;
    const { spec = {} } = await bus.request(readCsiDriver, { name }, { signal: scope.signal });
    const mode = wish.claim ? 'Persistent' : 'Ephemeral';
    if ((spec.volumeLifecycleModes ?? ['Persistent']).includes(mode)) return spec;
    throw new Error(
      `volume mode "${mode}" not supported by driver ${name}: it needs a CSIDriver with that in volumeLifecycleModes`,
    );
  }

  async #awaitAttachment(attempt: Attempt, { driver, volumeHandle }: CsiSource): Promise<void> {
    const options = { signal: attempt.scope.signal, timeoutMs: ATTACHMENT_TIMEOUT_MS };
    attempt.awaiting('the controller to attach it');
    for (;;) {
      const reply = await this.#context.service.bus.request(
        awaitAttachment,
        { driver, volumeHandle },
        options,
      );
      if (reply.outcome === 'attached') {
        this.#publishContext = reply.publishContext;
        return;
      }
      attempt.awaiting(`the controller to attach it (${reply.message})`);
      await attempt.scope.sleep(100);
    }
  }

  async #publish(
    attempt: Attempt,
    source: CsiSource,
    spec: CsiDriverSpec,
    mayChangeFiles: boolean,
  ): Promise<void> {
    const { drivers, stagings } = this.#context;
    attempt.awaiting(`the driver ${source.driver}`);
    const givesToGroup = await stagings.inTurn(attempt, this.key, async () => {
      await using driver = await drivers.open(attempt.settling, source.driver);
      const calling = { attempt, source, spec, driver };
      const stagingPath = attempt.wish.claim ? await this.#stage(calling) : '';
      await this.#callPublish(calling, stagingPath);
      return needsFsGroup(attempt.wish, spec, driver);
    });
    if (givesToGroup && mayChangeFiles) await applyFsGroup(this.#context, attempt, this.path);
  }

  /** Resolves to the staging path that the publish carries. */
  async #stage({ attempt, source, driver }: Calling): Promise<string> {
    const context = this.#context;
    const { disk } = context.env;
    const paths = this.#publication.staging(source);
    const canStage = driver.can(Capability.STAGE_UNSTAGE_VOLUME);
    if (!canStage && !paths.isBlock) return '';
    await context.stagings.stage(csiStage(context, paths, this.place.volume, source), async () => {
      const secrets = canStage ? await readSecret(context, attempt, source.nodeStageSecretRef) : {};
      attempt.scope.throwIfAborted();
      const isFirst = await writeRecord(
        disk,
        paths.record,
        this.#publication.stagingRecord(source),
      );
      if (!canStage) return;
      if (!(await isPresent(disk, paths.path)))
        await disk.makeDirectory(paths.path, DIRECTORY_MODE);
      const request = {
        volumeId: source.volumeHandle,
        publishContext: this.#publishContext,
        stagingTargetPath: paths.path,
        volumeCapability: capabilityOf(attempt.wish, driver),
        secrets,
        volumeContext: source.volumeAttributes ?? {},
      };
      attempt.awaiting(`NodeStageVolume of ${source.driver}`);
      await forgettingRefusal(
        isFirst,
        driver.call(
          'NodeStageVolume',
          (node) => node.call('nodeStageVolume', request),
          Object.values(secrets),
        ),
        () => forgetStaging(disk, paths),
      );
    });
    return paths.path;
  }

  async #callPublish(
    { attempt, source, spec, driver }: Calling,
    stagingPath: string,
  ): Promise<void> {
    const { wish } = attempt;
    const publication = this.#publication;
    const [secrets, { entry, tokens }] = await Promise.all([
      readSecret(this.#context, attempt, source.nodePublishSecretRef),
      readTokens(this.#context, attempt, spec),
    ]);
    const request = {
      volumeId: source.volumeHandle,
      publishContext: this.#publishContext,
      stagingTargetPath: stagingPath,
      targetPath: publication.target,
      volumeCapability: capabilityOf(wish, driver),
      readonly: wish.readOnly,
      secrets: { ...secrets, ...(spec.serviceAccountTokenInSecrets && entry) },
      volumeContext: {
        ...source.volumeAttributes,
        ...(spec.podInfoOnMount && podInfoOf(wish)),
        ...(!spec.serviceAccountTokenInSecrets && entry),
      },
    };
    attempt.scope.throwIfAborted();
    const isFirst = await publication.note(source, !wish.claim);
    attempt.awaiting(`NodePublishVolume of ${source.driver}`);
    await forgettingRefusal(
      isFirst && !wish.running,
      driver.call('NodePublishVolume', (node) => node.call('nodePublishVolume', request), [
        ...Object.values(secrets),
        ...tokens,
      ]),
      () => publication.forget(),
    );
    // The runtime would make the directory, and the pod would write to the node's own disk.
    if (!(await isPresent(this.#context.env.disk, publication.target))) {
      throw new Error(
        `NodePublishVolume has succeeded, but there is nothing at ${publication.target}: mend the driver`,
      );
    }
    await publication.afterPublish?.(attempt.settling);
  }

  #expand(attempt: Attempt, source: CsiSource): Promise<void> {
    const { target: path } = this.#publication;
    const { path: stagingPath } = this.#publication.staging(source);
    return this.#expansion.expand(
      attempt,
      path,
      growByDriver(this.#context, attempt, { key: this.key, path, stagingPath }),
    );
  }
}
