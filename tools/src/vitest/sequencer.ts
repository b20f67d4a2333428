import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** Longest first. One of these that began last would run on alone. */
const SLOW_FILES = [
  'compose/compose.lab',
  'test/soak.full.lab',
  'volumes/volumes.lab',
  'workloads/workloads.lab',
  'app/workloads.lab',
  'cluster/faults.lab',
  'pods/faults.lab',
  'pods/interrupted.lab',
  'parity/parity.lab',
  'whole-stack/whole-stack.lab',
  'streams/load.lab',
  'cluster/joining.lab',
];

export class SlowestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rankOf = ({ moduleId }: TestSpecification): number => {
      const rank = SLOW_FILES.findIndex((name) => moduleId.endsWith(`/${name}.test.ts`));
      return rank < 0 ? SLOW_FILES.length : rank;
    };
    return (await super.sort(files)).sort((a, b) => rankOf(a) - rankOf(b));
  }
}
