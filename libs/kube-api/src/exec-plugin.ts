import { backoffMs, NO_DEADLINE, type Scope } from '@caulk/scope';
import type { ExecConfig } from './exec-config.js';
import { type ExecCredential, runExecPlugin } from './exec-run.js';

const BACKOFF = { firstDelayMs: 500, maxDelayMs: 10_000 };

/** Keeps a plugin's credential until it expires or the server refuses it. One run serves all calls. */
export class ExecPlugin {
  readonly scope: Scope;
  readonly #config: ExecConfig;
  #last: Promise<ExecCredential> | undefined;
  #running = false;
  /** The last run's, unless it has been refused. */
  #good: ExecCredential | undefined;
  /** Runs since the server last took a credential. Each puts the next further off. */
  #futileRuns = 0;
  #ranAt = -Infinity;

  constructor(parent: Scope, config: ExecConfig) {
    this.scope = parent.child('exec-plugin');
    this.#config = config;
  }

  get running(): boolean {
    return this.#running;
  }

  /** A run has its own deadline and outlasts `call`, so that a slow plugin still serves the next. */
  credential(call: Scope): Promise<ExecCredential> {
    if (!this.#last || this.#isDue()) this.#last = this.#run();
    return call.wait(this.#last, NO_DEADLINE);
  }

  accepted(credential: ExecCredential): void {
    if (credential === this.#valid()) this.#futileRuns = 0;
  }

  /** Returns whether another can be had now. */
  refused(credential: ExecCredential): boolean {
    if (credential === this.#good) this.#good = undefined;
    return this.#running || this.#good !== undefined || this.#isDue();
  }

  #valid(): ExecCredential | undefined {
    return this.#good && this.scope.clock.now() < this.#good.expiresAt ? this.#good : undefined;
  }

  #isDue(): boolean {
    const restedMs = this.scope.clock.monotonic() - this.#ranAt;
    return !this.#running && !this.#valid() && restedMs >= backoffMs(BACKOFF, this.#futileRuns);
  }

  async #run(): Promise<ExecCredential> {
    this.#running = true;
    this.#good = undefined;
    try {
      return (this.#good = await runExecPlugin(this.scope, this.#config));
    } finally {
      this.#running = false;
      this.#futileRuns++;
      this.#ranAt = this.scope.clock.monotonic();
    }
  }
}
