import { retry, type Scope, ScopedMap } from '@caulk/scope';
import { labelOf } from '../pod/identity.js';
import type { RunContext } from './context.js';
import { isRetired } from './phase.js';
import type { RunRecord } from './record.js';
import { type Provenance, Run } from './run.js';

/** Every run, oldest first. Each has a task for exactly as long as it has an entry. */
export class Runs {
  readonly #scope: Scope;
  readonly #context: RunContext;
  readonly #runs: ScopedMap<number, Run>;
  readonly #onRemoved: (record: RunRecord) => void;
  #sorted: Run[] | undefined;

  constructor(scope: Scope, context: RunContext, onRemoved: (record: RunRecord) => void) {
    this.#scope = scope;
    this.#context = context;
    this.#runs = new ScopedMap<number, Run>(context.onRunChange);
    this.#onRemoved = onRemoved;
  }

  get all(): readonly Run[] {
    return (this.#sorted ??= [...this.#runs.values()].sort((a, b) => a.record.run - b.record.run));
  }

  get records(): RunRecord[] {
    return this.all.map(({ record }) => record);
  }

  get(run: number): Run | undefined {
    return this.#runs.get(run);
  }

  /** The caller may stop or retire the run before it takes its first step. */
  begin(record: RunRecord, provenance: Provenance): Run | undefined {
    const { uid } = record.pod.metadata;
    const heir = (): RunRecord | undefined =>
      this.records.find(
        ({ run, pod, phase }) =>
          pod.metadata.uid === uid && (run > record.run || !isRetired(phase)),
      );
    this.#scope.task('run', `${record.run} ${labelOf(record.pod)}`, async (scope) => {
      const run = new Run(scope, this.#context, record, provenance);
      this.#runs.set(scope, record.run, run);
      this.#sorted = undefined;
      scope.onAbort(() => (this.#sorted = undefined));
      await Promise.resolve();
      const onFailure = (error: unknown): void => scope.report(error);
      await retry(scope, { firstDelayMs: 1_000, maxDelayMs: 5_000, onFailure }, () =>
        run.live(heir),
      );
      const sandboxes = run.state.view.sandboxes.map(({ id }) => id);
      this.#context.watch.noteRemoved([...sandboxes, ...run.record.adoptedSandboxes]);
      this.#onRemoved(run.record);
    });
    return this.#runs.get(record.run);
  }
}
