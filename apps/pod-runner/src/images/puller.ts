import { imagePulled, imagePulling } from '@caulk/contracts';
import { isUnreachable, type Runtime } from '@caulk/cri';
import { type Container, parseImageReference, type Pod } from '@caulk/pod-spec';
import { type AuthConfig, type Image, ImageSpec, type PodSandboxConfig } from '@caulk/proto/cri';
import { backoffMs, Gate, messageOf, NO_DEADLINE, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { ResolvedImage } from '../cri/security.js';
import { announce } from '../pod/events.js';
import { identityOf } from '../pod/identity.js';
import { type Objects, Reader } from '../pod/objects.js';
import { WaitingError } from '../pod/waiting.js';
import { credentialsFor } from './keyring.js';
import { credentialPaths, readNodeCredentials } from './node-credentials.js';
import type { CredentialProviders } from './providers/index.js';
import { PullRate } from './pull-rate.js';
import {
  ANYONE,
  type ImageStore,
  type Key,
  type Keys,
  PRELOADED,
  proofsOf,
  PullRecords,
} from './pull-records.js';
import { readPullSecrets } from './pull-secrets.js';
import { imageIdOf, type ImageUsage, type RunImages } from './usage.js';
import { isExempt } from './verification.js';

const BACKOFF = { firstDelayMs: 10_000, maxDelayMs: 300_000 };
/** How long a failure shows as `ErrImagePull`, before it shows as `ImagePullBackOff`. */
const SHOW_FAILURE_MS = 2_000;
const RETRY_MS = 1_000;
/** After this, a tag that was looked up ahead may stand for another image. */
const AHEAD_MS = 2_000;

export interface ImageRequest {
  pod: Pod;
  container: Container;
  sandboxConfig: PodSandboxConfig;
  /** The image that this container had when it last ran, and so has a right to. */
  lastRef?: string | undefined;
}

interface Wanted extends ImageRequest {
  spec: ImageSpec;
  repository: string;
  run: RunImages;
}

export class Puller {
  readonly #service: Service;
  readonly #runtime: Runtime;
  readonly #objects: Objects;
  readonly #usage: ImageUsage;
  readonly #records: PullRecords;
  readonly #queue: Gate;
  readonly #rate: PullRate;
  readonly #credentialPaths: string[];
  #providers: Promise<CredentialProviders> | undefined;

  constructor(service: Service, runtime: Runtime, objects: Objects, usage: ImageUsage) {
    const { serializeImagePulls, maxParallelImagePulls, rootDir } = service.config;
    const parallel = maxParallelImagePulls ?? (serializeImagePulls === false ? Infinity : 1);
    this.#service = service;
    this.#runtime = runtime;
    this.#objects = objects;
    this.#usage = usage;
    this.#records = new PullRecords(service);
    this.#queue = new Gate(serializeImagePulls ? 1 : Math.max(1, parallel));
    this.#rate = new PullRate(service.config);
    this.#credentialPaths = credentialPaths(rootDir, '.', service.env.machine.homeDirectory());
  }

  /**
   * Makes a container's image present as its pull policy says, or throws a `WaitingError`.
   * `runScope` owns the backoff, and keeps the image from the clean-up. Aborting `attempt` cancels
   * the pull or its place in the queue.
   */
  async ensure(runScope: Scope, attempt: Scope, request: ImageRequest): Promise<ResolvedImage> {
    const { image = '', imagePullPolicy } = request.container;
    const reference = parseImageReference(image);
    if (!reference) {
      const message = `${JSON.stringify(image)} is not an image name: write [HOST/]NAME[:TAG][@DIGEST], with NAME in lower case`;
      throw new WaitingError('InvalidImageName', message, BACKOFF.maxDelayMs);
    }
    const wanted = {
      ...request,
      spec: specOf(request, reference),
      repository: reference.repository,
      run: this.#usage.of(runScope),
    };
    const findPresent = async (provided?: Keys): Promise<ResolvedImage | undefined> => {
      if (imagePullPolicy === 'Always') return undefined;
      const found = takeAhead(wanted, attempt) ?? (await this.#lookUp(attempt, wanted));
      if (!found) return undefined;
      if (await this.#mayUse(attempt, wanted, found, provided)) return granted(wanted, found);
      if (imagePullPolicy !== 'Never') return undefined;
      const message = `Container image "${image}" is present, but the pod must show that it may pull it, and its pull policy is Never: use IfNotPresent, or the pull Secret that fetched it`;
      throw new WaitingError('ErrImageNeverPull', message, BACKOFF.firstDelayMs);
    };

    const present = await findPresent();
    if (present) return present;
    if (imagePullPolicy === 'Never') {
      const message = `Container image "${image}" is not present with pull policy of Never`;
      throw new WaitingError('ErrImageNeverPull', message, BACKOFF.firstDelayMs);
    }
    throwIfBackingOff(wanted, attempt);
    await using pull = attempt.child('pull', image);
    // Before the queue, so that a provider that hangs holds up only its own images.
    const provided = await this.#providedKeys(pull, wanted, 'all');
    await this.#queue.enter(pull);
    // A pull that was ahead in the queue may have fetched the image, or failed to.
    const fetched = await findPresent(provided);
    if (fetched) return fetched;
    throwIfBackingOff(wanted, attempt);
    await this.#rate.take(pull);
    const pulled = await this.#pull(pull, wanted, provided).finally(() =>
      // The service's work, which a cancelled pull needs too but does not wait for.
      pull.wait(this.#records.settle(this.#store(this.#service.scope)), NO_DEADLINE),
    );
    if (!pulled)
      throw backOff(wanted, attempt, `the runtime pulled "${image}", but does not have it`);
    return granted(wanted, pulled);
  }

  /** Has the look-up of the next `ensure` done by the time that it comes. It never fails. */
  lookAhead(
    runScope: Scope,
    attempt: Scope,
    request: Pick<ImageRequest, 'pod' | 'container'>,
  ): void {
    const { image: name = '', imagePullPolicy } = request.container;
    const reference = parseImageReference(name);
    if (!reference || imagePullPolicy === 'Always' || attempt.aborted) return;
    const [spec, run] = [specOf(request, reference), this.#usage.of(runScope)];
    attempt.task('image-look-up', name, async (task) => {
      const image = await this.#lookUp(task, { spec, run }).catch(() => undefined);
      run.ahead = image && { name: spec.image, image, foundAt: task.clock.monotonic() };
    });
  }

  /** A private image that one pod has pulled is not for a pod that could not have pulled it. */
  async #mayUse(
    scope: Scope,
    wanted: Wanted,
    { id, repoDigests }: Image,
    provided?: Keys,
  ): Promise<boolean> {
    if ([id, ...repoDigests].includes(wanted.lastRef ?? '')) return true;
    const proven = await this.#records.proofsFor(id, this.#store(scope));
    if (isExempt(this.#service.config, wanted.repository, proven.includes(PRELOADED))) return true;
    if (proven.includes(ANYONE)) return true;
    const fit = ({ keys }: Keys): boolean =>
      keys.some(({ proofs }) => proofs.some((proof) => proven.includes(proof)));
    if (fit(await this.#podKeys(scope, wanted))) return true;
    return fit(provided ?? (await this.#providedKeys(scope, wanted, 'own')));
  }

  async #providedKeys(
    scope: Scope,
    { pod, repository }: Wanted,
    which: 'all' | 'own',
  ): Promise<Keys> {
    if (!this.#service.config.imageCredentialProviderConfig) return { keys: [], notes: [] };
    this.#providers ??= import('./providers/index.js').then(
      (loaded) => new loaded.CredentialProviders(this.#service, this.#objects),
    );
    return (await this.#providers).keysFor(scope, pod, repository, which);
  }

  async #podKeys(scope: Scope, { pod, repository }: Wanted): Promise<Keys> {
    const { keyring, notes } = await readPullSecrets(new Reader(this.#objects, scope, pod), pod);
    const keys = credentialsFor(repository, keyring).map((auth) => {
      const secret = keyring.find((each) => each.auth === auth)?.secret ?? '';
      return { auth, proofs: proofsOf(auth, pod.metadata.namespace, secret) };
    });
    return { keys, notes };
  }

  #store({ signal }: Scope): ImageStore {
    return {
      idOf: (name) => imageIdOf(this.#runtime, name, signal),
      ids: async () => {
        const { images } = await this.#runtime.image(
          'listImages',
          { filter: undefined },
          { signal },
        );
        return images.map(({ id }) => id);
      },
    };
  }

  async #lookUp(
    scope: Scope,
    { spec, run }: Pick<Wanted, 'spec' | 'run'>,
    name = spec.image,
  ): Promise<Image | undefined> {
    const find = async (): Promise<Image | undefined> => {
      const request = { image: { ...spec, image: name }, verbose: false };
      const { image } = await this.#runtime.image('imageStatus', request, { signal: scope.signal });
      if (image) run.ids.set(spec.image, image.id);
      return image;
    };
    try {
      return await this.#usage.lookUp(scope, find);
    } catch (error) {
      scope.throwIfAborted();
      const message = `Failed to inspect image "${spec.image}": ${messageOf(error)}`;
      throw new WaitingError('ImageInspectError', message, RETRY_MS);
    }
  }

  /** Tries each credential that matches: the pod's, the node's, and then the providers'. */
  async #pull(scope: Scope, wanted: Wanted, provided: Keys): Promise<Image | undefined> {
    const { spec, repository, sandboxConfig, pod, container } = wanted;
    const { config } = this.#service;
    // Read for each pull, so that new credentials need no restart.
    const [own, node] = await Promise.all([
      this.#podKeys(scope, wanted),
      readNodeCredentials(this.#service.env.disk, this.#credentialPaths),
    ]);
    const notes = [...own.notes, ...node.notes, ...provided.notes];
    const keyFor = (auth?: AuthConfig): Key => ({ auth, proofs: [ANYONE] });
    const keys = [
      ...own.keys,
      ...credentialsFor(repository, node.keyring).map(keyFor),
      ...provided.keys,
    ];
    const options = { signal: scope.signal, timeoutMs: config.imagePullTimeoutMs };
    const failures = new Set<string>();
    const about = { pod: identityOf(pod), container: container.name, image: spec.image };
    const startedAt = scope.clock.monotonic();
    announce(this.#service, imagePulling, about);
    const pullWith = async (auth: Key['auth']): Promise<Image | undefined> => {
      const request = { image: spec, auth, sandboxConfig };
      const { imageRef } = await this.#runtime.image('pullImage', request, options);
      const durationMs = Math.round(scope.clock.monotonic() - startedAt);
      announce(this.#service, imagePulled, { ...about, durationMs });
      return this.#lookUp(scope, wanted, imageRef);
    };
    for (const { auth, proofs } of keys.length > 0 ? keys : [keyFor()]) {
      try {
        return await this.#records.pull(spec.image, proofs, this.#store(scope), () =>
          pullWith(auth),
        );
      } catch (error) {
        scope.throwIfAborted();
        if (error instanceof WaitingError) throw error;
        // Not the registry's doing, so no reason to spare it.
        if (isUnreachable(error) && !(await this.#runtimeAnswers(scope))) {
          throw new WaitingError('ErrImagePull', messageOf(error), RETRY_MS);
        }
        failures.add(messageOf(error));
      }
    }
    throw backOff(wanted, scope, [...failures, ...notes].join('; '));
  }

  #runtimeAnswers({ signal }: Scope): Promise<boolean> {
    return this.#runtime.image('imageFsInfo', {}, { signal }).then(
      () => true,
      () => false,
    );
  }
}

function specOf(
  { pod, container: { image = '' } }: Pick<ImageRequest, 'pod' | 'container'>,
  { tag, digest }: { tag?: string | undefined; digest?: string | undefined },
): ImageSpec {
  return ImageSpec.fromPartial({
    image: (tag ?? digest) ? image : `${image}:latest`,
    userSpecifiedImage: image,
    annotations: pod.metadata.annotations ?? {},
  });
}

function takeAhead({ run, spec }: Wanted, { clock }: Scope): Image | undefined {
  const { ahead } = run;
  if (ahead?.name !== spec.image) return undefined;
  run.ahead = undefined;
  return clock.monotonic() - ahead.foundAt < AHEAD_MS ? ahead.image : undefined;
}

function granted({ run, spec }: Wanted, { id, username, uid }: Image): ResolvedImage {
  run.backoffs.delete(spec.image);
  return { ref: id, username, ...(uid && { uid: uid.value }) };
}

function backOff({ run, spec }: Wanted, { clock }: Scope, failure: string): WaitingError {
  const failures = (run.backoffs.get(spec.image)?.failures ?? 0) + 1;
  const until = clock.monotonic() + backoffMs(BACKOFF, failures);
  run.backoffs.set(spec.image, { failures, until, failure });
  return new WaitingError('ErrImagePull', failure, SHOW_FAILURE_MS);
}

function throwIfBackingOff({ run, spec }: Wanted, { clock }: Scope): void {
  const backoff = run.backoffs.get(spec.image);
  const leftMs = Math.ceil((backoff?.until ?? 0) - clock.monotonic());
  if (!backoff || leftMs <= 0) return;
  const message = `Back-off pulling image "${spec.userSpecifiedImage}": ErrImagePull: ${backoff.failure}`;
  throw new WaitingError('ImagePullBackOff', message, leftMs);
}
