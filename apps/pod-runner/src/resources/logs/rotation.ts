import { isNotFound, type Runtime } from '@caulk/cri';
import { type Disk, hasCode } from '@caulk/env';
import { messageOf, type Scope, type Wakeup } from '@caulk/scope';
import type { Config, Service } from '@caulk/service';
import type { ResourceContext } from '../resource.js';
import { compress, planRotation, siblingsOf } from './files.js';
import { nextCheckMs, type Sample } from './pace.js';

/** One stuck call must not keep the other logs from rotating for long. */
const CALL_TIMEOUT_MS = 10_000;

/** A new container may flood its log from the start. */
const FIRST_CHECK_MS = 500;

/** A running container's log. */
export interface LiveLog {
  containerId: string;
  path: string;
  startedAt: number;
}

interface Log extends LiveLog {
  sample: Sample;
  waitMs: number;
  /** Never for a quiet log, which waits for the check of them all. */
  dueAt: number;
  problem?: string | undefined;
}

/** Keeps the logs of running containers within their limits. */
export class LogRotation {
  readonly #scope: Scope;
  readonly #runtime: Runtime;
  readonly #disk: Disk;
  readonly #config: Config;
  /** Made anew from each list, so no entry outlives its container. */
  #logs = new Map<string, Log>();

  constructor(scope: Scope, runtime: Runtime, { env, config }: Service) {
    this.#disk = env.disk;
    this.#scope = scope;
    this.#runtime = runtime;
    this.#config = config;
  }

  problems(): string[] {
    return [...this.#logs.values()].flatMap(({ problem }) => problem ?? []);
  }

  /** When the busiest log needs its next check, on the monotonic clock. */
  get dueAt(): number {
    return [...this.#logs.values()].reduce((first, { dueAt }) => Math.min(first, dueAt), Infinity);
  }

  /** Follows these logs, and forgets the rest. */
  list(live: LiveLog[]): void {
    const { clock } = this.#scope;
    const begin = (log: LiveLog): Log => ({
      ...log,
      sample: { atMs: clock.monotonic() - (clock.now() - log.startedAt), bytes: 0 },
      waitMs: 0,
      dueAt: clock.monotonic() + FIRST_CHECK_MS,
    });
    this.#logs = new Map(
      live.map((log) => [log.containerId, this.#logs.get(log.containerId) ?? begin(log)]),
    );
  }

  async check(which: 'all' | 'due'): Promise<void> {
    const now = this.#scope.clock.monotonic();
    const due = [...this.#logs.values()].filter(({ dueAt }) => which === 'all' || dueAt <= now);
    // All at once, which takes a third of the CPU. A failure comes again in the log's own turn.
    const sizes = await Promise.all(due.map((log) => this.#sizeOf(log).catch(() => undefined)));
    for (const [index, log] of due.entries()) {
      log.dueAt = Infinity;
      try {
        await this.#check(log, sizes[index] ?? (await this.#sizeOf(log)));
        log.problem = undefined;
      } catch (error) {
        this.#scope.throwIfAborted();
        const ended =
          hasCode(error, 'ENOENT') || isNotFound(error) || /not running/.test(messageOf(error));
        log.problem = ended ? undefined : `${log.path} cannot be rotated: ${messageOf(error)}`;
      }
    }
  }

  get #callOptions(): { timeoutMs: number; signal: AbortSignal } {
    return { timeoutMs: CALL_TIMEOUT_MS, signal: this.#scope.signal };
  }

  async #sizeOf({ path }: Log): Promise<Sample | undefined> {
    const bytes = (await this.#disk.stat(path))?.size;
    return bytes === undefined ? undefined : { atMs: this.#scope.clock.monotonic(), bytes };
  }

  async #check(log: Log, now: Sample | undefined): Promise<void> {
    const { containerLogMaxSize, containerLogMonitorIntervalMs } = this.#config;
    if (!now) return this.#reopen(log);
    const { bytes } = now;
    const full = bytes >= containerLogMaxSize;
    const waitMs = nextCheckMs(
      log.sample,
      now,
      containerLogMaxSize - (full ? 0 : bytes),
      log.waitMs,
    );
    log.waitMs = Math.min(waitMs, containerLogMonitorIntervalMs);
    if (full) await this.#rotate(log);
    log.sample = full ? { ...now, bytes: 0 } : now;
    if (waitMs < containerLogMonitorIntervalMs) log.dueAt = now.atMs + waitMs;
  }

  async #rotate(log: Log): Promise<void> {
    const siblings = await siblingsOf(this.#disk, log.path);
    const plan = planRotation(
      log.path,
      siblings,
      this.#config.containerLogMaxFiles,
      this.#scope.clock.now(),
    );
    await Promise.all(plan.remove.map((path) => this.#disk.remove(path)));
    await this.#disk.rename(log.path, plan.rotateTo);
    try {
      await this.#reopen(log);
    } catch (error) {
      // The runtime may have reopened the log although its answer was lost.
      if (!(await this.#disk.stat(log.path))) await this.#disk.rename(plan.rotateTo, log.path);
      throw error;
    }
    for (const path of plan.compress) await compress(this.#scope, this.#disk, path);
  }

  async #reopen({ containerId }: Log): Promise<void> {
    await this.#runtime.call('reopenContainerLog', { containerId }, this.#callOptions);
  }
}

/** Rotates until `scope` closes. `started` tells of a new container. */
export async function rotateLogs(
  scope: Scope,
  { service, runtime }: Pick<ResourceContext, 'service' | 'runtime'>,
  running: () => LiveLog[],
  started: Wakeup,
): Promise<never> {
  const { clock } = scope;
  const rotation = new LogRotation(scope, runtime, service);
  service.addProblems(scope, () => rotation.problems());
  for (let allAt = 0; ;) {
    rotation.list(running());
    const isTime = clock.monotonic() >= allAt;
    await rotation.check(isTime ? 'all' : 'due');
    if (isTime) allAt = clock.monotonic() + service.config.containerLogMonitorIntervalMs;
    await started.wait(scope, Math.ceil(Math.min(allAt, rotation.dueAt) - clock.monotonic()));
  }
}
