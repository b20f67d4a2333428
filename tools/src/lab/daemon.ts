import type { Scope } from '@caulk/scope';
import { onPath } from '../programs/find.js';
import { type Exit, type OwnedProcess, spawnOwned, type SpawnOptions } from './process.js';

export interface DaemonSpec extends SpawnOptions {
  label: string;
  command: string;
  args: readonly string[];
  /** The path of a network namespace to run in. */
  network?: string | undefined;
  ready: (started: OwnedProcess) => Promise<void>;
}

/** A server that a test can stop and start again. It ends with its scope. */
export class Daemon {
  readonly #scope: Scope;
  readonly #spec: DaemonSpec;
  #process: OwnedProcess | undefined;
  #earlierOutput = '';

  constructor(scope: Scope, spec: DaemonSpec) {
    // Made now, so that a restart keeps the daemon's place in the order of closing.
    this.#scope = scope.child('daemon', spec.label);
    this.#spec = spec;
  }

  /** The process of the newest start. */
  get process(): OwnedProcess {
    if (!this.#process) throw new Error(`${this.#spec.label} has not been started`);
    return this.#process;
  }

  get pid(): number {
    return this.process.pid;
  }

  get running(): boolean {
    return this.#process?.running ?? false;
  }

  /** All that it has printed, over all its starts. */
  output(): string {
    return this.#earlierOutput + (this.#process?.output() ?? '');
  }

  /** Resolves once it is ready. */
  async start(): Promise<void> {
    const { command: own, args: ownArgs, network, ready, ...options } = this.#spec;
    const [command, ...args] = network
      ? ['nsenter', `--net=${network}`, own, ...ownArgs]
      : [own, ...ownArgs];
    if (this.running) throw new Error(`${options.label} is already running`);
    this.#earlierOutput = this.output();
    // So that it does not outlive a test worker that is killed.
    const setpriv = onPath('setpriv');
    this.#process = setpriv
      ? spawnOwned(this.#scope, setpriv, ['--pdeathsig', 'KILL', command, ...args], options)
      : spawnOwned(this.#scope, command, args, options);
    await ready(this.#process);
  }

  stop(signal?: NodeJS.Signals): Promise<Exit> {
    return this.process.stop(signal);
  }

  kill(): Promise<Exit> {
    return this.process.kill();
  }
}
