import { join } from 'node:path';
import {
  type CgroupLayout,
  type EvictionSignals,
  readDiskSignals,
  readMemorySignal,
  readPidSignal,
  readWorkingSet,
  unreserved,
} from '@caulk/node';
import { NO_DEADLINE, type Scope } from '@caulk/scope';
import { isCritical } from '../pod/identity.js';
import {
  type CgroupName,
  cgroupPath,
  DRIVERS,
  kubepods,
  podCgroupName,
} from '../resources/cgroups/plan.js';
import type { RunContext } from '../run/context.js';
import { isFinished } from '../run/phase.js';
import type { Run } from '../run/run.js';
import { isLive } from '../run/view.js';
import { askWorkingSet } from '../runtime/usage.js';
import type { Candidate } from './evict.js';
import { sumOf } from './storage-limits.js';
import type { StorageMeter } from './storage-meter.js';
import type { Threshold } from './thresholds.js';

/** A node that is short of memory may have a slow runtime, and cannot wait for it. */
const RUNTIME_PATIENCE_MS = { toRank: 2_000, toExplain: 200 };

export interface Figure extends Candidate {
  run: Run;
  /** By the container's name, where measuring the pod has given that. */
  containers?: Map<string, number>;
}

/** Reads the node's signals, and each pod's share in them. */
export class Figures {
  readonly #context: RunContext;
  readonly #layout: CgroupLayout;
  readonly #meter: StorageMeter;

  constructor(context: RunContext, layout: CgroupLayout, meter: StorageMeter) {
    this.#context = context;
    this.#layout = layout;
    this.#meter = meter;
  }

  /** From files in memory alone, so that no disk or runtime can delay it. */
  memoryAndPids(wanted: ReadonlySet<string>): EvictionSignals {
    const {
      service: { env, config },
      node: { machine },
    } = this.#context;
    const signals = {
      ...(wanted.has('memory.available') && readMemorySignal(env, this.#layout)),
      ...(wanted.has('pid.available') && readPidSignal(env, Number(machine.capacity.pids))),
    };
    if (!wanted.has('allocatableMemory.available') || !this.#layout.controllers.has('memory'))
      return signals;
    // The first pod makes that cgroup, and may fill it before a slow poll would find it.
    const used = this.#workingSet(kubepods(config)) ?? 0;
    const capacity = Number(unreserved(config, machine).memoryBytes);
    return {
      ...signals,
      'allocatableMemory.available': { available: Math.max(0, capacity - used), capacity },
    };
  }

  nodefs(): EvictionSignals {
    const { env, config } = this.#context.service;
    return readDiskSignals(env, 'nodefs', config.rootDir);
  }

  async disks(scope: Scope): Promise<EvictionSignals> {
    const images = await scope.wait(this.#meter.imageDirectory(), NO_DEADLINE);
    return {
      ...this.nodefs(),
      ...(images && readDiskSignals(this.#context.service.env, 'imagefs', images)),
    };
  }

  /** Only of the pods that could be evicted, and that would free any of the resource. */
  async ofPods(scope: Scope, runs: readonly Run[], threshold: Threshold): Promise<Figure[]> {
    const { resource } = threshold;
    const figures = runs
      .filter(({ record: { pod, phase } }) => !isFinished(phase) && !isCritical(pod))
      .map(async (run): Promise<Figure> => {
        const figure = { run, pod: run.record.pod };
        if (resource === 'pids') return { ...figure, usage: this.#processes(run) };
        if (resource === 'memory') return { ...figure, ...(await this.#memory(scope, run)) };
        const onDisk = await this.#storage(scope, run, threshold).catch(() =>
          scope.throwIfAborted(),
        );
        return { ...figure, usage: undefined, ...onDisk };
      });
    return (await Promise.all(figures)).filter(({ run: { record }, usage }) => {
      // The runtime may not have answered for an adopted pod yet, but the kernel has.
      if (!record.sandbox) return Boolean(usage);
      return resource !== 'pids' || record.slots.some(({ current }) => current && isLive(current));
    });
  }

  /** Each running container's working set, by its name. One that is not known is left out. */
  async memoryOfContainers(
    { signal }: Scope,
    { record }: Run,
    timeoutMs = RUNTIME_PATIENCE_MS.toExplain,
  ): Promise<Map<string, number>> {
    const usage = new Map<string, number>();
    const asked = record.slots.map(async ({ name, current }) => {
      const bytes =
        current?.state === 'running' &&
        (await askWorkingSet(this.#context.runtime, current.id, { signal, timeoutMs }));
      if (bytes) usage.set(name, bytes);
    });
    await Promise.allSettled(asked);
    return usage;
  }

  async #memory(scope: Scope, run: Run): Promise<Pick<Figure, 'usage' | 'containers'>> {
    const { config } = this.#context.service;
    const usage = config.cgroupsPerQos
      ? this.#workingSet(podCgroupName(config, run.record.pod))
      : undefined;
    if (usage !== undefined) return { usage };
    const containers = await this.memoryOfContainers(scope, run, RUNTIME_PATIENCE_MS.toRank);
    const runsAny = run.record.slots.some(({ current }) => current?.state === 'running');
    return { usage: runsAny && containers.size === 0 ? undefined : sumOf(containers), containers };
  }

  /** Under either driver, so that the runtime need not be asked for its own. */
  #workingSet(name: CgroupName): number | undefined {
    for (const driver of DRIVERS) {
      const bytes = readWorkingSet(
        this.#context.service.env,
        this.#layout,
        cgroupPath(driver, name),
      );
      if (bytes !== undefined) return bytes;
    }
    return undefined;
  }

  #processes({ record }: Run): number | undefined {
    const { env, config } = this.#context.service;
    const tree = this.#layout.controllers.get('pids') ?? this.#layout.root;
    const count = DRIVERS.map((driver) =>
      env.disk.now.read(
        join(tree, cgroupPath(driver, podCgroupName(config, record.pod)), 'pids.current'),
      ),
    ).find(Boolean);
    return count === undefined ? undefined : Number(count);
  }

  /** Only what is on the disk under pressure counts. */
  async #storage(
    scope: Scope,
    { record }: Run,
    { signal, resource }: Threshold,
  ): Promise<Pick<Figure, 'usage' | 'containers'>> {
    const disks = await this.#meter.disks();
    const short = signal.startsWith('nodefs') ? disks.volumes : disks.layers;
    const stats = await this.#meter.stats(scope, record).catch(() => []);
    const use = await this.#meter.measure(
      scope,
      record,
      stats,
      resource === 'inodes' ? 'inodes' : 'bytes',
    );
    const on = (place: 'logs' | 'layers', name: string): number =>
      (disks[place] === short && use[place].get(name)) || 0;
    const containers = new Map(
      record.slots.map(({ name }) => [name, on('logs', name) + on('layers', name)]),
    );
    return {
      usage: sumOf(containers) + (disks.volumes === short ? sumOf(use.volumes) + use.other : 0),
      containers,
    };
  }
}
