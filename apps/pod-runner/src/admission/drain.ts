import { join } from 'node:path';
import { cancelDrain, drain, handBack } from '@caulk/contracts';
import { bootTimeOf, retimed } from '@caulk/env';
import { hasKubeletUid } from '@caulk/pod-spec';
import { messageOf, type Scope, type Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { isFinished, STOP_REASON, stopIn } from '../run/phase.js';
import { SOURCE } from '../run/record.js';
import { type DrainLimits, drainStep } from './drain-plan.js';
import type { Reconciler } from './reconciler.js';

const DISK_TIMEOUT_MS = 1_000;

const storedDrain = z.object({
  bootId: z.string(),
  deadline: z.number(),
  bootTime: z.number().optional(),
  timeoutMs: z.number(),
  criticalMs: z.number(),
});

type StoredDrain = z.infer<typeof storedDrain>;

export function drainFile({ env, stateDir }: Service): StateFile<StoredDrain> {
  const format = { version: 1, parse: (data: unknown) => storedDrain.parse(data) };
  return new StateFile(env, join(stateDir, 'drain.json'), format);
}

/** The drain that a restart of the agent interrupted. A reboot ends a drain. */
export async function interruptedDrain(service: Service): Promise<DrainLimits | undefined> {
  const file = drainFile(service);
  const stored = await file.readUnlessDamaged((error) => service.log.error(error.message));
  if (!stored || stored.bootId === bootId(service)) return stored;
  await file.remove();
  return undefined;
}

function bootId({ env }: Service): string {
  return env.disk.now.read('/proc/sys/kernel/random/boot_id') ?? '';
}

/** Stops all pods in priority order, and keeps new ones from starting until it is cancelled. */
export class Drain {
  readonly #service: Service;
  readonly #reconciler: Reconciler;
  readonly #file: StateFile<StoredDrain>;
  readonly #changed: Wakeup;
  #limits: DrainLimits | undefined;
  #task: Scope | undefined;

  constructor(
    service: Service,
    reconciler: Reconciler,
    runChanged: Wakeup,
    interrupted: DrainLimits | undefined,
  ) {
    const { scope, bus, config } = service;
    this.#service = service;
    this.#changed = runChanged;
    this.#reconciler = reconciler;
    this.#file = drainFile(service);
    if (interrupted) this.#begin(interrupted);
    bus.handle(scope, drain, (request) => {
      const { timeoutMs = config.drainTimeoutMs, criticalMs = timeoutMs / 3 } = request;
      const end = { deadline: scope.clock.now() + timeoutMs, bootTime: bootTimeOf(service.env) };
      return { deadline: this.#begin({ ...end, timeoutMs, criticalMs }) };
    });
    bus.handle(scope, handBack, () => this.#handBack());
    bus.handle(scope, cancelDrain, async () => {
      const wasDraining = this.#limits !== undefined || reconciler.handingBack;
      reconciler.handingBack = false;
      this.#limits = undefined;
      this.#task?.end();
      reconciler.setHalt('drain', false);
      await this.#file.remove();
      return { wasDraining };
    });
    service.addProblems(scope, () => [
      ...(this.#limits
        ? ['the node is drained, and starts no pods: run `caulk drain --cancel`']
        : []),
      ...(reconciler.handingBack
        ? ['static pods are stopped for a kubelet: start it, or run `caulk drain --cancel`']
        : []),
    ]);
  }

  /** They are only suspended, so that they come back with their data if no kubelet does. */
  #handBack(): { runs: number[]; deadline: number } {
    this.#reconciler.handingBack = true;
    const runs = this.#reconciler.runs.all.filter(
      ({ record }) => record.source === SOURCE.manifests && !hasKubeletUid(record.pod),
    );
    for (const run of runs) run.stop(run.state.stopFor(STOP_REASON.drained));
    const deadlines = runs.map(({ record }) => stopIn(record.phase)?.deadline ?? 0);
    return {
      runs: runs.map(({ record }) => record.run),
      deadline: Math.max(this.#service.scope.clock.now(), ...deadlines),
    };
  }

  #begin(asked: DrainLimits): number {
    const held = this.#limits && retimed(this.#limits, asked.bootTime);
    const limits = held && held.deadline <= asked.deadline ? held : asked;
    this.#limits = limits;
    this.#reconciler.setHalt('drain', true);
    this.#task?.end();
    this.#task = this.#service.scope.task('drain', '', (scope) => this.#run(scope, limits));
    return limits.deadline;
  }

  async #run(scope: Scope, limits: DrainLimits): Promise<void> {
    const { log } = this.#service;
    log.info({ deadline: new Date(limits.deadline).toISOString() }, 'draining the node');
    const stored = { ...limits, bootId: bootId(this.#service) };
    scope.throwIfAborted();
    await scope
      .wait(this.#file.write(stored), DISK_TIMEOUT_MS, 'the disk')
      .catch((error: unknown) => {
        scope.throwIfAborted();
        log.error(`the drain could not be stored (${messageOf(error)}), and goes on`);
      });
    for (;;) {
      const runs = this.#reconciler.runs.all.filter(({ record }) => !isFinished(record.phase));
      if (runs.length === 0) break;
      const bootTime = bootTimeOf(this.#service.env);
      const records = runs.map(({ record }) => {
        const stop = stopIn(record.phase);
        return { ...record, stop: stop && retimed(stop, bootTime) };
      });
      const { stops, nextAt } = drainStep(records, retimed(limits, bootTime), scope.clock.now());
      for (const { run, stop } of stops) runs.find(({ record }) => record.run === run)?.stop(stop);
      await this.#changed.wait(scope, nextAt - scope.clock.now());
    }
    await this.#file.remove();
    log.info('the node is drained');
  }
}
