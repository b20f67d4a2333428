import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { run } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

const SCRIPT = `
import { optimizeOnlyHotCode } from ${JSON.stringify(join(import.meta.dirname, '../src/optimizer.ts'))};
optimizeOnlyHotCode();
function warm(n) { return n * 3 + 1; }
function hot(n) { let sum = 0; for (let i = 0; i < n; i++) sum ^= i; return sum; }
for (let i = 0; i < 5_000; i++) warm(i);
for (let i = 0; i < 200; i++) hot(100_000);`;

test('this Node takes the flags, and then optimises only what is very hot', async () => {
  await using scope = testScope();
  const flags = ['--import=tsx', '--no-opt', '--trace-opt', '--input-type=module'];
  const { stdout, stderr } = await run(scope, process.execPath, [...flags, '-e', SCRIPT]);
  expect(stderr).toBe('');
  expect(stdout).toMatch(/JSFunction hot .*TURBOFAN/);
  expect(stdout).not.toContain('JSFunction warm ');
});
