import { mkdirSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { watchSocketTree } from '../src/socket-tree.js';

/** The real calls, with room for a fault at the worst moment. */
function envWith(faults) {
  const { disk } = realEnv;
  const list = (path) => {
    const entries = disk.now.list(path);
    faults.afterList?.(path);
    return entries;
  };
  const watch = (scope, path, listener) => disk.watch(scope, path, faults.watch?.() ?? listener);
  return { ...realEnv, disk: { ...disk, watch, now: { ...disk.now, list } } };
}

/** The bind itself is synchronous. */
const bind = (scope, path) => ownServer(scope, createServer()).listen(path);

function follow(scope, root, rescanPeriodMs, faults) {
  const found = new Set();
  const onSocket = (path, incarnation) => (incarnation ? found.add(path) : found.delete(path));
  return {
    found: () => [...found].sort(),
    problems: watchSocketTree(scope, envWith(faults), root, { rescanPeriodMs, onSocket }),
  };
}

test('missed socket: one made just after its directory was listed is still seen', async () => {
  await using scope = testScope();
  const root = join(tempDir(scope), 'registry');
  const directories = ['', 'old', 'old/deep', 'new'].map((name) => join(root, name));
  const unlisted = new Set(directories);
  mkdirSync(join(root, 'old/deep'), { recursive: true });
  const afterList = (path) => unlisted.delete(path) && bind(scope, join(path, 'late.sock'));
  const { found } = follow(scope, root, 0, { afterList });
  mkdirSync(join(root, 'new'));
  await expect
    .poll(found, { timeout: 5_000 })
    .toEqual(directories.map((path) => join(path, 'late.sock')).sort());
});

test('the rescan finds what comes and goes while every event is lost', async () => {
  await using scope = testScope();
  const root = join(tempDir(scope), 'registry');
  const { found } = follow(scope, root, 50, { watch: () => () => undefined });
  mkdirSync(join(root, 'sub'));
  const server = bind(scope, join(root, 'sub/a.sock'));
  await expect.poll(found).toEqual([join(root, 'sub/a.sock')]);
  server.close();
  await expect.poll(found).toEqual([]);
});

test('a directory that cannot be watched is a problem until it can be', async () => {
  await using scope = testScope();
  const faults = {
    watch() {
      throw Object.assign(new Error('no watches left'), { code: 'ENOSPC' });
    },
  };
  const { problems } = follow(scope, join(tempDir(scope), 'registry'), 50, faults);
  expect(problems()).toEqual([expect.stringContaining('fs.inotify')]);
  faults.watch = undefined;
  await expect.poll(problems).toEqual([]);
});
