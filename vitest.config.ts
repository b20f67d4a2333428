import { availableParallelism } from 'node:os';
import { defaultExclude, defineConfig } from 'vitest/config';
import { isFullRun } from './tools/src/lab/measure.js';
import { sandboxPool } from './tools/src/vitest/sandbox-pool.js';
import { SlowestFirst } from './tools/src/vitest/sequencer.js';

const FOLDERS = ['{apps,libs}/*/test', '{proto,tools}/test', 'e2e'];
const filesNamed = (pattern: string) => FOLDERS.map((folder) => `${folder}/**/${pattern}`);

/** Some files run only in `npm run test:full`, and some only in `npm run e2e:vm`. */
const exclude = [
  ...defaultExclude,
  ...(isFullRun() ? [] : ['**/*.full.*']),
  ...(process.env.CAULK_TEST_GUEST ? [] : ['e2e/vm/**']),
];

const project = (own: object) => ({
  // Node 20 cannot parse `await using`.
  oxc: { target: 'node20' },
  ssr: { resolve: { conditions: ['@caulk/source', 'node'] } },
  test: {
    setupFiles: 'tools/src/vitest/each-test.ts',
    execArgv: ['--expose-gc', '--max-semi-space-size=64'],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 15_000, interval: 20 } },
    ...own,
  },
});

export default defineConfig({
  test: {
    globalSetup: 'tools/src/vitest/each-run.ts',
    // A test waits for about half of its time.
    maxWorkers: 2 * availableParallelism() + 1,
    sequence: { sequencer: SlowestFirst },
    projects: [
      project({
        name: 'plain',
        // Loading the libs takes longer than most of these files, and each test checks for leaks.
        isolate: false,
        include: filesNamed('*.test.ts'),
        exclude: [...exclude, '**/*.{lab,mocked}.test.ts'],
      }),
      // `vi.mock` cannot reach a module that an earlier file has loaded.
      project({ name: 'mocked', include: filesNamed('*.mocked.test.ts'), exclude }),
      project({ name: 'lab', include: filesNamed('*.lab.test.ts'), exclude, pool: sandboxPool() }),
    ],
  },
});
