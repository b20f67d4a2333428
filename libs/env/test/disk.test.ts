import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { realEnv } from '../src/real/index.js';

test.each([
  ['the disk', () => realEnv.disk],
  ['an isolated disk', (scope) => realEnv.disk.isolate(scope, 'pod')],
])('%s makes a directory with its parents, or says why not', async (_, diskOf) => {
  await using scope = testScope();
  const [disk, top] = [diskOf(scope), tempDir(scope)];
  const deep = join(top, 'a/b');
  expect([await disk.makeDirectory(deep, 0o700), await disk.makeDirectory(deep)]).toEqual([
    true,
    false,
  ]);
  expect(await disk.stat(deep)).toMatchObject({ kind: 'directory', mode: 0o700 });
  expect(await disk.stat(join(deep, 'none/below'))).toBeUndefined();

  writeFileSync(join(top, 'file'), '');
  await expect(disk.makeDirectory(join(top, 'file'))).rejects.toMatchObject({ code: 'EEXIST' });
  await expect(disk.makeDirectory('/proc/none/below')).rejects.toHaveProperty('code');
});
