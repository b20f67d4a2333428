import { defineConfig } from 'vitest/config';

const ALL_TESTS = [
  '{apps,libs}/*/test/**/*.test.ts',
  '{proto,tools}/test/**/*.test.ts',
  'e2e/**/*.test.ts',
];

export default defineConfig({
  // Node 20 cannot parse `await using`.
  oxc: { target: 'node20' },
  ssr: { resolve: { conditions: ['@caulk/source', 'node'] } },
  test: {
    include: ALL_TESTS,
    globalSetup: 'tools/src/vitest/each-run.ts',
    setupFiles: 'tools/src/vitest/each-test.ts',
    execArgv: ['--expose-gc'],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 15_000, interval: 20 } },
  },
});
