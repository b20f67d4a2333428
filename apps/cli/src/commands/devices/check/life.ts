import { hasStatus, status } from '@caulk/grpc';
import { messageOf, retry, Scope } from '@caulk/scope';
import { printError } from '@caulk/service';
import { type Point, PointFailed, type Report } from './report.js';

const WHILE_BUSY = { firstDelayMs: 100, maxDelayMs: 1_000 };

/**
 * A part of a check that must be undone. Ctrl-C cancels none of its calls, since a driver may
 * finish a cancelled call after the undo. It ends the steps forward, and leaves those back.
 */
export class Life implements AsyncDisposable {
  readonly scope = Scope.root('driver-life');
  readonly #check: Scope;
  readonly #report: Report;

  constructor(check: Scope, report: Report) {
    this.#check = check;
    this.#report = report;
    const unhook = check.onAbort(() => {
      printError('interrupted: undoing what the check has done');
      process.exitCode = 1;
    });
    this.scope.defer(unhook);
  }

  get interrupted(): boolean {
    return this.#check.aborted;
  }

  /** Ends the steps forward if the check was interrupted. */
  goOn(): void {
    if (this.interrupted) throw new PointFailed('interrupted');
  }

  /** An interrupted check has no verdict, but still says what went wrong. */
  say(name: string, outcome: Point['outcome'], detail: string): void {
    if (!this.interrupted) this.#report.add(name, outcome, detail);
    else if (outcome === 'fail') printError(`${name}: ${detail}`);
  }

  /** Passes with what `attempt` says, and resolves to whether it did. */
  async point(name: string, attempt: () => Promise<string>): Promise<boolean> {
    try {
      this.say(name, 'pass', await attempt());
      return true;
    } catch (error) {
      if (!(error instanceof PointFailed)) this.say(name, 'fail', messageOf(error));
      return false;
    }
  }

  /** A step forward, on which the later ones depend. */
  async must(name: string, attempt: () => Promise<string>): Promise<void> {
    this.goOn();
    if (!(await this.point(name, attempt))) throw new PointFailed(name);
  }

  /** Makes a call again, as a host does that has restarted or has missed the answer. */
  async repeat<T>(call: () => Promise<T>): Promise<T> {
    this.goOn();
    return call().catch((cause: unknown) => {
      const mend = 'a host repeats calls, so succeed if the work is already done';
      throw new Error(`it is not idempotent: the second ${messageOf(cause)} (${mend})`, { cause });
    });
  }

  /** A driver answers ABORTED while a call that was given up is still under way. */
  whenFree<T>(timeoutMs: number, call: () => Promise<T>): Promise<T> {
    const deadline = this.scope.clock.monotonic() + timeoutMs;
    const onFailure = (error: unknown): void => {
      const busy = hasStatus((error as Error).cause, status.ABORTED);
      if (!busy || this.scope.clock.monotonic() > deadline) throw error;
    };
    return retry(this.scope, { ...WHILE_BUSY, onFailure }, call);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.scope.close();
  }
}
