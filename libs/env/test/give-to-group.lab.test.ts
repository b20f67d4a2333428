import * as fs from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { realEnv } from '../src/real/index.js';

test('a tree is given to a group, and what its symlinks lead to is not', async () => {
  await using scope = testScope();
  const [top, outside] = [tempDir(scope), tempDir(scope)];
  const notUtf8 = Buffer.concat([Buffer.from(`${top}/inner/`), Buffer.of(0xff)]);
  fs.mkdirSync(join(top, 'inner'), 0o700);
  fs.writeFileSync(notUtf8, '', { mode: 0o400 });
  fs.writeFileSync(join(top, 'program'), '');
  fs.chmodSync(join(top, 'program'), 0o4771);
  fs.writeFileSync(join(outside, 'file'), '', { mode: 0o600 });
  fs.symlinkSync(outside, join(top, 'link'));
  const accessOf = (path) => {
    const { gid, mode } = fs.lstatSync(path);
    return `${gid} ${(mode & 0o7777).toString(8)}`;
  };
  const untouched = [outside, join(outside, 'file')].map(accessOf);

  expect(await realEnv.disk.isolate(scope, 'pod').giveToGroup(top, 77)).toBeUndefined();
  const inside = ['inner', 'program', 'link'].map((name) => join(top, name));
  expect([notUtf8, ...inside].map(accessOf)).toEqual(['77 660', '77 2770', '77 4771', '77 777']);
  expect(accessOf(top)).toMatch(/^77 277/);
  expect([outside, join(outside, 'file')].map(accessOf)).toEqual(untouched);
});
