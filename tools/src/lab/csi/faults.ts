import { GrpcError, status } from '@caulk/grpc';
import { NO_DEADLINE, type Scope } from '@caulk/scope';
import type { CsiCall, CsiMethod } from './calls.js';

/** `before` comes before the call's effect. `after` lets it take effect, and acts on the answer. */
export type Moment = 'before' | 'after';

export interface FaultOptions {
  /** `before` if absent. */
  moment?: Moment;
  /** Only the calls for this volume. */
  handle?: string;
  /** How many calls it takes: 1. With `Infinity` it lasts until `clear`. */
  times?: number;
}

export interface FailOptions extends FaultOptions {
  /** `INTERNAL` if absent, which is final. */
  code?: status;
  message?: string | ((call: CsiCall) => string);
}

export interface Fault {
  /** How many calls it has taken. */
  readonly hits: number;
  /** Ends the fault. A call that it holds goes on, even if its caller has left. */
  clear: () => void;
}

/** `skip` answers with success, and leaves the effect out. */
type Act = (call: CsiCall) => Promise<'skip' | undefined> | 'skip' | undefined;

interface Entry {
  method: CsiMethod;
  moment: Moment;
  handle: string | undefined;
  take: Act;
}

/** The faults that are injected into one driver. */
export class Faults {
  readonly #scope: Scope;
  readonly #entries = new Set<Entry>();

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  /** Runs `act` in each call, which may wait, throw a `GrpcError`, or skip the effect. */
  inject(method: CsiMethod, act: Act, options: FaultOptions = {}): Fault {
    const { moment = 'before', handle, times = 1 } = options;
    const fault = { hits: 0, clear: (): void => void this.#entries.delete(entry) };
    const take: Act = (call) => {
      if (++fault.hits >= times) this.#entries.delete(entry);
      return act(call);
    };
    const entry = { method, moment, handle, take };
    this.#entries.add(entry);
    return fault;
  }

  fail(method: CsiMethod, options: FailOptions = {}): Fault {
    const { code = status.INTERNAL, message = `injected ${method} failure` } = options;
    const act: Act = (call) => {
      throw new GrpcError(code, typeof message === 'string' ? message : message(call));
    };
    return this.inject(method, act, options);
  }

  /** Keeps the answer back until `clear`. */
  hang(method: CsiMethod, options: FaultOptions = {}): Fault {
    let release = (): void => undefined;
    const released = new Promise<undefined>((resolve) => (release = () => resolve(undefined)));
    const fault = this.inject(method, () => this.#scope.wait(released, NO_DEADLINE), options);
    const remove = fault.clear;
    fault.clear = () => {
      remove();
      release();
    };
    return fault;
  }

  /** Answers with success, having done nothing. */
  lie(method: CsiMethod, options: Omit<FaultOptions, 'moment'> = {}): Fault {
    return this.inject(method, () => 'skip', options);
  }

  /** Resolves to whether the effect is to be skipped. */
  async actOn(call: CsiCall, moment: Moment): Promise<boolean> {
    let skip = false;
    for (const entry of [...this.#entries]) {
      if (entry.method !== call.method || entry.moment !== moment) continue;
      if (entry.handle !== undefined && entry.handle !== call.handle) continue;
      if ((await entry.take(call)) === 'skip') skip = true;
    }
    return skip;
  }
}
