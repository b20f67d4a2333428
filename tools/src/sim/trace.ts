import type { Scheduler } from './scheduler.js';

/** What happened, in order, with the virtual time. */
export class Trace {
  readonly lines: string[] = [];
  /** For every call, message and file operation. Undefined unless those are wanted. */
  readonly detail: Trace['note'] | undefined;
  readonly #scheduler: Scheduler;

  constructor(scheduler: Scheduler, detailed: boolean) {
    this.#scheduler = scheduler;
    this.detail = detailed ? (who, what) => this.note(who, what) : undefined;
  }

  note(who: string, what: string): void {
    const seconds = (this.#scheduler.now / 1000).toFixed(3);
    this.lines.push(`${seconds.padStart(9)} ${who.padEnd(14)} ${what}`);
  }
}
