import { Runtime } from '@caulk/cri';
import { messageOf, type Scope } from '@caulk/scope';
import type { Context } from '../context.js';

const TIMEOUT_MS = 5_000;
/** One slow answer on a busy machine must not take the node out of service. */
const PATIENCE_MS = 30_000;

export interface RuntimeState {
  version?: string;
  obstacles: string[];
}

/** Asks the runtime how it is, and tells it the node's pod CIDRs. */
export class RuntimeReader {
  readonly #runtime: Runtime;
  #state: RuntimeState = { obstacles: [] };
  #answeredAt = -Infinity;
  #toldCidr = '';
  #greeted = false;

  constructor({ scope, config, env }: Context) {
    this.#runtime = new Runtime(scope, env, config);
  }

  async read(scope: Scope, podCidrs: readonly string[]): Promise<RuntimeState> {
    try {
      await this.#ask(scope, podCidrs.join());
      this.#answeredAt = scope.clock.monotonic();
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

  async #ask({ signal }: Scope, podCidr: string): Promise<void> {
    const options = { signal, timeoutMs: TIMEOUT_MS };
    const runtime = this.#runtime;
    if (!this.#greeted) {
      const { runtimeName, runtimeVersion } = await runtime.call(
        'version',
        { version: '' },
        options,
      );
      this.#state.version = `${runtimeName}://${runtimeVersion.replace(/^v/, '')}`;
      this.#toldCidr = '';
      this.#greeted = true;
    }
    if (podCidr !== '' && podCidr !== this.#toldCidr) {
      const runtimeConfig = { networkConfig: { podCidr } };
      await runtime.call('updateRuntimeConfig', { runtimeConfig }, options);
      this.#toldCidr = podCidr;
    }
    const { status } = await runtime.call('status', { verbose: false }, options);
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
