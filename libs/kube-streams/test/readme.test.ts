import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { runOk } from '@caulk/tools/lab';
import { transpile } from 'typescript';
import { expect, test } from 'vitest';

test("the README's example prints what the README says", async () => {
  await using scope = testScope();
  const cwd = join(import.meta.dirname, '..');
  const readme = readFileSync(join(cwd, 'README.md'), 'utf8');
  const [, example, output] = /^```ts\n(.+?)^```$.*?^```text\n(.+?)^```$/ms.exec(readme);
  const input = transpile(example, { target: 'es2022', module: 'es2022' });
  const flags = ['--conditions=@caulk/source', '--import=tsx', '--input-type=module'];
  expect(await runOk(scope, process.execPath, flags, { cwd, input })).toBe(output);
});
