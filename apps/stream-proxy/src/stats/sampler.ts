import { readMachineUsage } from '@caulk/node';
import { ContainerStatsFilter } from '@caulk/proto/cri';
import { coalesced, NO_DEADLINE, type Scope } from '@caulk/scope';
import type { Context } from '../context.js';
import { podUsages, type Sample, withRate } from './sample.js';

/** However many ask, the runtime is asked no more often than this. */
const FRESH_MS = 1_000;
/** A sample is kept for the next one's rates, unless nobody comes back for that. */
const KEPT_MS = 300_000;
export const STATS_TIMEOUT_MS = 15_000;

type Sources = Pick<Context, 'service' | 'runtime' | 'pods'>;

/** Reads the usage of the machine and its pods, and only when it is asked to. */
export class Sampler {
  readonly #context: Sources;
  readonly #scope: Scope;
  readonly #latest = coalesced(async () => this.#fresh() ?? this.#read());
  #last: { sample: Sample; at: number; cancelExpiry: () => void } | undefined;

  constructor(context: Sources) {
    this.#context = context;
    this.#scope = context.service.scope.child('usage-sampler');
  }

  async sample(caller: Scope): Promise<Sample> {
    return caller.wait(this.#latest(), NO_DEADLINE);
  }

  /** A rate takes two samples, so the first caller in a while waits for a second one. */
  async sampleWithRates(caller: Scope): Promise<Sample> {
    const first = await this.sample(caller);
    if (first.node.cpu.usageNanoCores !== undefined) return first;
    await caller.sleep(FRESH_MS * 1.1);
    return this.sample(caller);
  }

  #fresh(): Sample | undefined {
    const last = this.#last;
    return last && this.#scope.clock.monotonic() - last.at < FRESH_MS ? last.sample : undefined;
  }

  async #read(): Promise<Sample> {
    await using scope = this.#scope.child('usage-sample');
    const { runtime, pods, service } = this.#context;
    const filter = ContainerStatsFilter.fromPartial({});
    const options = { signal: scope.signal, timeoutMs: STATS_TIMEOUT_MS };
    const machine = readMachineUsage(service.env);
    const [views, { stats }] = await Promise.all([
      pods.all(scope),
      runtime.call('listContainerStats', { filter }, options),
    ]);
    const earlier = this.#last?.sample;
    const sample = {
      node: { ...machine, cpu: withRate(machine.cpu, earlier?.node.cpu) },
      pods: podUsages(views, stats, earlier?.pods ?? []),
    };
    this.#last?.cancelExpiry();
    const cancelExpiry = this.#scope.after(KEPT_MS, () => (this.#last = undefined));
    this.#last = { sample, at: scope.clock.monotonic(), cancelExpiry };
    return sample;
  }
}
