import { once } from 'node:events';
import { existsSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { runOk, tempDir } from '@caulk/tools/lab';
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

test("an isolated disk tells a path's kind as stat does, and its name stays text", async () => {
  await using scope = testScope();
  const top = tempDir(scope);
  const odd = `-n "$(touch ran)" *`;
  writeFileSync(join(top, odd), '');
  symlinkSync(top, join(top, 'link'));
  symlinkSync('none', join(top, 'dangling'));
  symlinkSync('loop', join(top, 'loop'));
  await runOk(scope, 'mkfifo', [join(top, 'pipe')]);
  await once(ownServer(scope, createServer()).listen(join(top, 'socket')), 'listening');
  const disk = realEnv.disk.isolate(scope, 'pod');
  const kindOf = (name) => disk.kindOf(join(top, name));

  for (const [name, kind] of [
    [odd, 'file'],
    ['link', 'directory'],
    ['pipe', 'pipe'],
    ['socket', 'socket'],
    ['dangling', undefined],
    ['*', undefined],
  ]) {
    expect(await kindOf(name), name).toBe(kind);
  }
  expect(await disk.kindOf('/dev/null')).toBe('character device');
  await expect(kindOf('loop')).rejects.toMatchObject({ code: 'ELOOP' });
  expect(existsSync('ran')).toBe(false);
});
