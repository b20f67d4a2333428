import { messageOf, type Scope } from '@caulk/scope';

export interface Point {
  name: string;
  outcome: 'pass' | 'fail' | 'skip';
  /** What was seen. For a failure, the cause and the mend. */
  detail: string;
}

/** Ends a check whose later points depend on the one that failed. */
export class PointFailed extends Error {}

export class Report {
  readonly points: Point[] = [];
  readonly #scope: Scope;
  readonly #onPoint: (point: Point) => void;

  constructor(scope: Scope, onPoint: (point: Point) => void) {
    this.#scope = scope;
    this.#onPoint = onPoint;
  }

  get passed(): boolean {
    return this.points.every(({ outcome }) => outcome !== 'fail');
  }

  add(name: string, outcome: Point['outcome'], detail: string): void {
    // An interrupted check has no verdict on the plugin.
    this.#scope.throwIfAborted();
    this.points.push({ name, outcome, detail });
    this.#onPoint({ name, outcome, detail });
  }

  /** Passes with what `describe` says of the result. A failure throws `PointFailed`. */
  async must<T>(
    name: string,
    attempt: () => T | Promise<T>,
    describe: (result: T) => string,
  ): Promise<T> {
    let result: T;
    try {
      result = await attempt();
    } catch (error) {
      this.add(name, 'fail', messageOf(error));
      throw new PointFailed(messageOf(error), { cause: error });
    }
    this.add(name, 'pass', describe(result));
    return result;
  }
}

/** Runs points until one fails. */
export async function untilFailure(points: () => Promise<unknown>): Promise<void> {
  try {
    await points();
  } catch (error) {
    if (!(error instanceof PointFailed)) throw error;
  }
}
