import { askSandboxImage, isUnreachable, type Runtime } from '@caulk/cri';
import { onHost, type Space } from '@caulk/env';
import { parseImageReference } from '@caulk/pod-spec';
import { type Image, ImageSpec } from '@caulk/proto/cri';
import { Gate, messageOf, type Scope } from '@caulk/scope';
import type { Config, Service } from '@caulk/service';
import { imageIdOf, type ImageUsage } from './usage.js';

/** containerd 2 pins its sandbox image only when it pulls it, and an offline node's is imported. */
const SANDBOX_IMAGE_NAME = /(^|[/-])pause(-\w+)?[:@]/;

/** The images of all wanted pods. Undefined while those are not known. */
export type WantedImages = () => string[] | undefined;

type Thresholds = Pick<Config, 'imageGCHighThresholdPercent' | 'imageGCLowThresholdPercent'>;

/** On the monotonic clock. */
interface History {
  firstSeenAt: number;
  lastUsedAt: number;
}

/** Nothing below the high threshold; from there on, enough to come down to the low one. */
export function bytesToFree(
  { capacityBytes, availableBytes }: Space,
  thresholds: Thresholds,
): number {
  const { imageGCHighThresholdPercent: high, imageGCLowThresholdPercent: low } = thresholds;
  const usedBytes = capacityBytes - availableBytes;
  if (high >= 100 || usedBytes * 100 < capacityBytes * high) return 0;
  return Math.ceil(usedBytes - (capacityBytes * Math.min(low, high)) / 100);
}

/** Removes unused images, the longest unused first, when their disk is too full or they are too old. */
export class ImageCleanUp {
  problems: string[] = [];
  readonly #service: Service;
  readonly #runtime: Runtime;
  readonly #usage: ImageUsage;
  readonly #wanted: WantedImages;
  readonly #turn = new Gate(1);
  /** Made anew from each of the runtime's lists, so no entry outlives its image. */
  #history = new Map<string, History>();

  constructor(service: Service, runtime: Runtime, usage: ImageUsage, wanted: WantedImages) {
    this.#service = service;
    this.#runtime = runtime;
    this.#usage = usage;
    this.#wanted = wanted;
  }

  /** Under disk pressure it takes `all` that are unused, however full their disk is. */
  async run(owner: Scope, all = false): Promise<void> {
    await using scope = owner.child('image-clean-up');
    await this.#turn.enter(scope);
    try {
      this.problems = await this.#collect(scope.signal, all);
    } catch (error) {
      scope.throwIfAborted();
      this.problems = isUnreachable(error)
        ? []
        : [`unused images are not removed: ${messageOf(error)}`];
    }
  }

  async #collect(signal: AbortSignal, all: boolean): Promise<string[]> {
    const { config, log } = this.#service;
    const { images } = await this.#runtime.image('listImages', { filter: undefined }, { signal });
    const unused = await this.#unusedAmong(images, signal);
    const { imageFilesystems } = await this.#runtime.image('imageFsInfo', {}, { signal });
    const mountpoint = imageFilesystems[0]?.fsId?.mountpoint ?? '';
    let excessBytes = all
      ? Infinity
      : bytesToFree(await measure(this.#service, mountpoint), config);
    if (excessBytes <= 0 && !unused.some(({ id }) => this.#isTooOld(id))) return [];

    const sandboxImage = await askSandboxImage(this.#runtime, signal);
    const ids = new Map<string, string | undefined>();
    const problems: string[] = [];
    for (const { id, repoTags, size } of unused) {
      if (excessBytes <= 0 && !this.#isTooOld(id)) continue;
      const wanted = this.#wanted();
      if (!wanted) return problems;
      if (!sandboxImage && repoTags.some((tag) => SANDBOX_IMAGE_NAME.test(tag))) continue;
      // A node with no registry in reach could not get these back.
      if (await this.#isNeeded(id, [sandboxImage ?? '', ...wanted], ids, signal)) continue;
      const request = { image: ImageSpec.fromPartial({ image: id }) };
      const remove = (): Promise<unknown> =>
        this.#runtime.image('removeImage', request, { signal });
      try {
        if (!(await this.#usage.removeUnlessHeld(id, remove))) continue;
      } catch (error) {
        signal.throwIfAborted();
        problems.push(
          `the unused image ${repoTags[0] ?? id} cannot be removed: ${messageOf(error)}`,
        );
        continue;
      }
      log.info({ image: id, repoTags }, 'removed an unused image to free disk space');
      excessBytes -= Number(size);
    }
    if (excessBytes <= 0) return problems;
    if (bytesToFree(await measure(this.#service, mountpoint), config) <= 0) return problems;
    const full = `the disk of ${mountpoint} is over ${config.imageGCHighThresholdPercent}% full`;
    return [...problems, `${full}, and no more images can be removed: free some space`];
  }

  #isTooOld(id: string): boolean {
    const { config, env } = this.#service;
    const { firstSeenAt = Infinity, lastUsedAt = 0 } = this.#history.get(id) ?? {};
    const unusedMs = env.clock.monotonic() - Math.max(firstSeenAt, lastUsedAt);
    return config.imageMaximumGCAgeMs > 0 && unusedMs >= config.imageMaximumGCAgeMs;
  }

  /** Those that may go, in the order that they should. Any container counts, whoever made it. */
  async #unusedAmong(images: Image[], signal: AbortSignal): Promise<Image[]> {
    const { containers } = await this.#runtime.call(
      'listContainers',
      { filter: undefined },
      { signal },
    );
    const used = new Set([
      ...this.#usage.heldIds(),
      ...containers.flatMap(({ imageId, imageRef, image }) => [imageId, imageRef, image?.image]),
    ]);
    const now = this.#service.env.clock.monotonic();
    const records = images.map((image) => {
      const inUse = [image.id, ...image.repoTags, ...image.repoDigests].some((name) =>
        used.has(name),
      );
      const { firstSeenAt = now, lastUsedAt = 0 } = this.#history.get(image.id) ?? {};
      return { image, inUse, firstSeenAt, lastUsedAt: inUse ? now : lastUsedAt };
    });
    this.#history = new Map(
      records.map(({ image, firstSeenAt, lastUsedAt }) => [image.id, { firstSeenAt, lastUsedAt }]),
    );
    const { imageMinimumGCAgeMs } = this.#service.config;
    return records
      .filter(
        ({ image, inUse, firstSeenAt }) =>
          !inUse && !image.pinned && now - firstSeenAt >= imageMinimumGCAgeMs,
      )
      .sort((a, b) => a.lastUsedAt - b.lastUsedAt || a.firstSeenAt - b.firstSeenAt)
      .map(({ image }) => image);
  }

  /** Asked just before each removal. `ids` remembers what each name stands for. */
  async #isNeeded(
    id: string,
    names: string[],
    ids: Map<string, string | undefined>,
    signal: AbortSignal,
  ): Promise<boolean> {
    for (const name of names.filter((each) => parseImageReference(each))) {
      if (!ids.has(name)) ids.set(name, await imageIdOf(this.#runtime, name, signal));
      if (ids.get(name) === id) return true;
    }
    return false;
  }
}

async function measure({ env, config }: Service, mountpoint: string): Promise<Space> {
  try {
    return env.disk.now.space(await onHost(env.disk, config.hostRoot, mountpoint));
  } catch (cause) {
    const mend = 'mount the node at --host-root, or set imageGCHighThresholdPercent to 100';
    throw new Error(`the runtime's image directory ${mountpoint} cannot be measured: ${mend}`, {
      cause,
    });
  }
}
