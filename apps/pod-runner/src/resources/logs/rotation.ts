import { isNotFound, isUnreachable, type Runtime } from '@caulk/cri';
import { type Disk, hasCode } from '@caulk/env';
import { messageOf, type Scope, type Wakeup } from '@caulk/scope';
import type { Config, Service } from '@caulk/service';
import type { ResourceContext } from '../resource.js';
import { compress, planRotation, siblingsOf } from './files.js';
import { nextCheckMs, type Sample } from './pace.js';

/** One stuck call must not keep the other logs from rotating for long. */
const CALL_TIMEOUT_MS = 10_000;

/** A new container may flood its log from the start. Starts within this time share one list. */
const FIRST_CHECK_MS = 500;

interface Log {
  containerId: string;
  path: string;
  sample: Sample;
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
  #listProblem: string | undefined;

  constructor(scope: Scope, runtime: Runtime, { env, config }: Service) {
    this.#disk = env.disk;
    this.#scope = scope;
    this.#runtime = runtime;
    this.#config = config;
  }

  problems(): string[] {
    const all = [this.#listProblem, ...[...this.#logs.values()].map(({ problem }) => problem)];
    return all.filter((problem) => problem !== undefined);
  }

  /** When the busiest log needs its next check, on the monotonic clock. */
  get dueAt(): number {
    return [...this.#logs.values()].reduce((first, { dueAt }) => Math.min(first, dueAt), Infinity);
  }

  /** Makes the logs of these containers due, and forgets the rest. */
  async list(containerIds: string[]): Promise<void> {
    this.#listProblem = undefined;
    try {
      const logs = new Map<string, Log>();
      for (const id of containerIds) {
        const log = this.#logs.get(id) ?? (await this.#find(id));
        if (log) logs.set(id, { ...log, dueAt: 0 });
      }
      this.#logs = logs;
    } catch (error) {
      this.#scope.throwIfAborted();
      // A runtime that is down writes no logs, and is reported elsewhere.
      if (!isUnreachable(error)) this.#listProblem = `logs are not rotated: ${messageOf(error)}`;
    }
  }

  async checkDue(): Promise<void> {
    for (const log of this.#logs.values()) {
      if (log.dueAt > this.#scope.clock.monotonic()) continue;
      log.dueAt = Infinity;
      try {
        await this.#check(log);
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

  async #find(containerId: string): Promise<Log | undefined> {
    try {
      const request = { containerId, verbose: false };
      const { status } = await this.#runtime.call('containerStatus', request, this.#callOptions);
      if (!status?.logPath) return undefined;
      const ageMs = this.#scope.clock.now() - Number(status.startedAt / 1_000_000n);
      const sample = { atMs: this.#scope.clock.monotonic() - ageMs, bytes: 0 };
      return { containerId, path: status.logPath, sample, dueAt: 0 };
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  async #check(log: Log): Promise<void> {
    const { containerLogMaxSize, containerLogMonitorIntervalMs } = this.#config;
    const bytes = (await this.#disk.stat(log.path))?.size;
    if (bytes === undefined) return this.#reopen(log);
    const now = { atMs: this.#scope.clock.monotonic(), bytes };
    const full = bytes >= containerLogMaxSize;
    const waitMs = nextCheckMs(log.sample, now, containerLogMaxSize - (full ? 0 : bytes));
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
  running: () => string[],
  started: Wakeup,
): Promise<never> {
  const { clock } = scope;
  const rotation = new LogRotation(scope, runtime, service);
  service.addProblems(scope, () => rotation.problems());
  for (let listAt = 0; ;) {
    if (clock.monotonic() >= listAt) {
      await rotation.list(running());
      listAt = clock.monotonic() + service.config.containerLogMonitorIntervalMs;
    }
    await rotation.checkDue();
    const waitMs = Math.ceil(Math.min(listAt, rotation.dueAt) - clock.monotonic());
    if (await started.wait(scope, waitMs))
      listAt = Math.min(listAt, clock.monotonic() + FIRST_CHECK_MS);
  }
}
