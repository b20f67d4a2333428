import { rename, rm, stat } from 'node:fs/promises';
import { isNotFound, isUnreachable, ownLabels, type Runtime } from '@caulk/cri';
import { ContainerState, ListContainersRequest } from '@caulk/proto/cri';
import { messageOf, type Scope } from '@caulk/scope';
import type { Config } from '@caulk/service';
import { ifPresent } from '../../host/system/files.js';
import { compress, isMissing, planRotation, siblingsOf } from './files.js';
import { nextCheckMs, type Sample } from './pace.js';

/** One stuck call must not keep the other logs from rotating for long. */
const CALL_TIMEOUT_MS = 10_000;

interface Log {
  containerId: string;
  path: string;
  sample: Sample;
  dueAt: number;
  problem?: string | undefined;
}

/** Keeps the logs of this agent's running containers within their limits. */
export class LogRotation {
  readonly #scope: Scope;
  readonly #runtime: Runtime;
  readonly #config: Config;
  /** Made anew from each of the runtime's lists, so no entry outlives its container. */
  #logs = new Map<string, Log>();
  #listProblem: string | undefined;

  constructor(scope: Scope, runtime: Runtime, config: Config) {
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

  /** Asks the runtime which containers run, and makes all of their logs due. */
  async list(): Promise<void> {
    this.#listProblem = undefined;
    const filter = {
      labelSelector: ownLabels(this.#config.agentId),
      state: { state: ContainerState.CONTAINER_RUNNING },
    };
    try {
      const request = ListContainersRequest.fromPartial({ filter });
      const { containers } = await this.#runtime.call('listContainers', request, this.#callOptions);
      const logs = new Map<string, Log>();
      for (const { id } of containers) {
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
      if (log.dueAt > performance.now()) continue;
      log.dueAt = Infinity;
      try {
        await this.#check(log);
        log.problem = undefined;
      } catch (error) {
        this.#scope.throwIfAborted();
        const ended = isMissing(error) || isNotFound(error) || /not running/.test(messageOf(error));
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
      const ageMs = Date.now() - Number(status.startedAt / 1_000_000n);
      const sample = { atMs: performance.now() - ageMs, bytes: 0 };
      return { containerId, path: status.logPath, sample, dueAt: 0 };
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  async #check(log: Log): Promise<void> {
    const { containerLogMaxSize, containerLogMonitorIntervalMs } = this.#config;
    const bytes = await sizeOf(log.path);
    if (bytes === undefined) return this.#reopen(log);
    const now = { atMs: performance.now(), bytes };
    const full = bytes >= containerLogMaxSize;
    const waitMs = nextCheckMs(log.sample, now, containerLogMaxSize - (full ? 0 : bytes));
    if (full) await this.#rotate(log);
    log.sample = full ? { ...now, bytes: 0 } : now;
    if (waitMs < containerLogMonitorIntervalMs) log.dueAt = now.atMs + waitMs;
  }

  async #rotate(log: Log): Promise<void> {
    const siblings = await siblingsOf(log.path);
    const plan = planRotation(log.path, siblings, this.#config.containerLogMaxFiles, Date.now());
    await Promise.all(plan.remove.map((path) => rm(path, { force: true })));
    await rename(log.path, plan.rotateTo);
    try {
      await this.#reopen(log);
    } catch (error) {
      // The runtime may have reopened the log although its answer was lost.
      if ((await sizeOf(log.path)) === undefined) await rename(plan.rotateTo, log.path);
      throw error;
    }
    for (const path of plan.compress) await compress(path, this.#scope.signal);
  }

  async #reopen({ containerId }: Log): Promise<void> {
    await this.#runtime.call('reopenContainerLog', { containerId }, this.#callOptions);
  }
}

async function sizeOf(path: string): Promise<number | undefined> {
  return (await ifPresent(stat(path)))?.size;
}
