import { messageOf, type Scope } from '@caulk/scope';

export interface Point {
  /** Set for a plugin that has registered several. */
  resource?: string;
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

  add(name: string, outcome: Point['outcome'], detail: string, resource?: string): void {
    // An interrupted check has no verdict on the plugin.
    this.#scope.throwIfAborted();
    const point = { ...(resource !== undefined && { resource }), name, outcome, detail };
    this.points.push(point);
    this.#onPoint(point);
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
export async function untilFailure<T>(points: () => Promise<T>): Promise<T | undefined> {
  try {
    return await points();
  } catch (error) {
    if (!(error instanceof PointFailed)) throw error;
    return undefined;
  }
}
