import { Runtime } from '@caulk/cri';
import { messageOf, type Scope } from '@caulk/scope';
import type { Context } from '../context.js';
import { nodeImages } from './images.js';
import type { NodeStatus } from './types.js';

const TIMEOUT_MS = 5_000;
/** One slow answer on a busy machine must not take the node out of service. */
const PATIENCE_MS = 30_000;
const IMAGES_PERIOD_MS = 30_000;

export interface RuntimeState extends Pick<NodeStatus, 'images' | 'runtimeHandlers' | 'features'> {
  version?: string;
  obstacles: string[];
}

/** As the kubelet shows it: whole if it is semantic, and otherwise only its numbers. */
function plainVersion(version: string): string {
  const bare = version.replace(/^v/, '');
  if (/^\d+\.\d+\.\d+(-[\da-z.-]+)?(\+[\da-z.-]+)?$/i.test(bare)) return bare;
  return /^\d+(\.\d+)+/.exec(bare)?.[0] ?? bare;
}

/** Asks the runtime how it is and what it has, and tells it the node's pod CIDRs. */
export class RuntimeReader {
  readonly #runtime: Runtime;
  readonly #maxImages: number;
  #listedAt = -Infinity;
  #state: RuntimeState = { obstacles: [] };
  #answeredAt = -Infinity;
  #toldCidr = '';
  #greeted = false;

  constructor({ scope, config, env }: Context) {
    this.#runtime = new Runtime(scope, env, config);
    this.#maxImages = config.nodeStatusMaxImages;
  }

  async read(scope: Scope, podCidrs: readonly string[]): Promise<RuntimeState> {
    try {
      await this.#ask(scope, podCidrs.join());
      this.#answeredAt = scope.clock.monotonic();
      await this.#listImages(scope);
    } catch (error) {
      scope.throwIfAborted();
      // It may come back as another version, and without the CIDR.
      this.#greeted = false;
      if (scope.clock.monotonic() - this.#answeredAt > PATIENCE_MS) {
        this.#state.obstacles = [`container runtime is down: ${messageOf(error)}`];
      }
    }
    return this.#state;
  }

  /** A failure leaves the old list, and says nothing about whether the node is ready. */
  async #listImages({ clock, signal }: Scope): Promise<void> {
    if (this.#maxImages === 0) this.#state.images = [];
    if (this.#maxImages === 0 || clock.monotonic() - this.#listedAt < IMAGES_PERIOD_MS) return;
    this.#listedAt = clock.monotonic();
    const listed = await this.#runtime
      .image('listImages', { filter: undefined }, { signal, timeoutMs: TIMEOUT_MS })
      .catch(() => undefined);
    if (listed) this.#state.images = nodeImages(listed.images, this.#maxImages);
  }

  async #ask({ signal }: Scope, podCidr: string): Promise<void> {
    const options = { signal, timeoutMs: TIMEOUT_MS };
    const runtime = this.#runtime;
    if (!this.#greeted) {
      const { runtimeName, runtimeVersion } = await runtime.call(
        'version',
        { version: '' },
        options,
      );
      this.#state.version = `${runtimeName}://${plainVersion(runtimeVersion)}`;
      this.#toldCidr = '';
      this.#greeted = true;
    }
    if (podCidr !== '' && podCidr !== this.#toldCidr) {
      const runtimeConfig = { networkConfig: { podCidr } };
      await runtime.call('updateRuntimeConfig', { runtimeConfig }, options);
      this.#toldCidr = podCidr;
    }
    const { status, runtimeHandlers, features } = await runtime.call(
      'status',
      { verbose: false },
      options,
    );
    this.#state.runtimeHandlers = runtimeHandlers.map((handler) => ({
      name: handler.name,
      features: { recursiveReadOnlyMounts: false, userNamespaces: false, ...handler.features },
    }));
    if (features) this.#state.features = features;
    const obstacle = (type: string, what: string): string[] => {
      const condition = status?.conditions.find((each) => each.type === type);
      if (condition?.status) return [];
      const why = `reason:${condition?.reason ?? ''} message:${condition?.message ?? ''}`;
      return [`${what} not ready: ${type}=false ${why}`];
    };
    this.#state.obstacles = [
      ...obstacle('RuntimeReady', 'container runtime'),
      ...obstacle('NetworkReady', 'container runtime network'),
    ];
  }
}
