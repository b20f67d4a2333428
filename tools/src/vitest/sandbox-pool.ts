import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import {
  ForksPoolWorker,
  type PoolOptions,
  type PoolRunnerInitializer,
  type PoolWorker,
  type WorkerRequest,
} from 'vitest/node';
import { END_SANDBOX, sandboxed, whyNoSandbox } from '../sandbox/command.js';

/** Vitest's own forked worker, started in a sandbox. Its channel is a descriptor, and survives. */
class SandboxWorker implements PoolWorker {
  readonly name = 'sandbox';
  readonly cacheFs = true;
  readonly #options: PoolOptions;
  #child: ChildProcess | undefined;

  constructor(options: PoolOptions) {
    this.#options = options;
  }

  start(): Promise<void> {
    const { distPath, execArgv, env } = this.#options;
    const worker = [process.execPath, ...execArgv, join(distPath, 'workers/forks.js')];
    this.#child ??= spawn(...sandboxed(worker), {
      env,
      stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
      serialization: 'advanced',
    });
    return Promise.resolve();
  }

  async stop(): Promise<void> {
    if (this.#child?.kill(END_SANDBOX)) await once(this.#child, 'exit');
  }

  on(event: string, listener: (value: unknown) => void): void {
    this.#child?.on(event, listener);
  }

  off(event: string, listener: (value: unknown) => void): void {
    this.#child?.off(event, listener);
  }

  send(message: WorkerRequest): void {
    this.#child?.send(message);
  }

  deserialize(data: unknown): unknown {
    return data;
  }
}

/** Gives each test file a sandbox. Where there can be none, the file is told why, and skips. */
export function sandboxPool(): PoolRunnerInitializer {
  let probe: { obstacle: string | undefined } | undefined;
  return {
    name: 'sandbox',
    createPoolWorker(options) {
      probe ??= { obstacle: whyNoSandbox() };
      if (probe.obstacle === undefined) return new SandboxWorker(options);
      const env = { ...options.env, CAULK_NO_SANDBOX: probe.obstacle };
      return new ForksPoolWorker({ ...options, env });
    },
  };
}
