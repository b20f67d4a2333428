import { defaultExclude, defineConfig } from 'vitest/config';
import { sandboxPool } from './tools/src/vitest/sandbox-pool.js';

const FOLDERS = ['{apps,libs}/*/test', '{proto,tools}/test', 'e2e'];
const filesNamed = (pattern: string) => FOLDERS.map((folder) => `${folder}/**/${pattern}`);

const project = (own: object) => ({
  // Node 20 cannot parse `await using`.
  oxc: { target: 'node20' },
  ssr: { resolve: { conditions: ['@caulk/source', 'node'] } },
  test: {
    setupFiles: 'tools/src/vitest/each-test.ts',
    execArgv: ['--expose-gc'],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 15_000, interval: 20 } },
    ...own,
  },
});

export default defineConfig({
  test: {
    globalSetup: 'tools/src/vitest/each-run.ts',
    // Tests mostly wait for other processes, so no core is kept free.
    maxWorkers: '100%',
    projects: [
      project({
        name: 'plain',
        include: filesNamed('*.test.ts'),
        exclude: [...defaultExclude, '**/*.lab.test.ts'],
      }),
      project({ name: 'lab', include: filesNamed('*.lab.test.ts'), pool: sandboxPool() }),
    ],
  },
});
