import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { spawnOwned, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { takeLock } from '../src/real/lock.js';

test('a lock has one holder, until its scope closes', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'lock');
  const holder = scope.child('holder');
  expect(await takeLock(holder, path)).toBe(true);
  expect(await takeLock(scope, path)).toBe(false);
  await holder.close();
  expect(await takeLock(scope, path)).toBe(true);
});

test.runIf(process.platform === 'linux')('a lock is free once its holder is killed', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'lock');
  const holder = spawnOwned(scope, 'flock', ['-F', path, 'sh', '-c', 'echo held; exec sleep 600']);
  await holder.waitForOutput('held');
  expect(await takeLock(scope, path, 20)).toBe(false);
  const waiting = takeLock(scope, path, 30_000);
  await holder.kill();
  expect(await waiting).toBe(true);
});
