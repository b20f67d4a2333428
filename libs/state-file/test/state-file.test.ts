import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { spawnOwned, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { CorruptStateError, NewerStateError, StateFile, takeLock } from '../src/index.js';

const format = {
  version: 2,
  parse: (data, version) => {
    if (typeof data !== 'number') throw new Error('not a number');
    return version === 1 ? data * 1_000 : data;
  },
};

test('the last of many writes is stored, for the owner alone, and a removal takes its turn', async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const file = new StateFile(join(directory, 'state.json'), format);
  expect(await file.read()).toBeUndefined();
  await Promise.all([...Array(100).keys()].map((value) => file.write(value)));
  expect(await file.read()).toBe(99);
  expect(statSync(file.path).mode & 0o777).toBe(0o600);

  const slow = file.write(100);
  await new Promise(setImmediate);
  await Promise.all([slow, file.remove()]);
  expect(readdirSync(directory)).toEqual([]);
});

test('an older version is migrated, and a newer one is left alone', async () => {
  await using scope = testScope();
  const file = new StateFile(join(tempDir(scope), 'state.json'), format);
  writeFileSync(file.path, '{"version":1,"data":3}');
  expect(await file.read()).toBe(3_000);
  writeFileSync(file.path, '{"version":3,"data":{}}');
  await expect(file.read()).rejects.toThrow(NewerStateError);
  expect(readFileSync(file.path, 'utf8')).toBe('{"version":3,"data":{}}');
});

test.each(['', 'null', '{"version":2,"da', '{"data":1}', '{"version":2,"data":"x"}'])(
  'the damaged file %j is set aside whole',
  async (text) => {
    await using scope = testScope();
    const file = new StateFile(join(tempDir(scope), 'state.json'), format);
    writeFileSync(file.path, text);
    const error = await file.read().catch((failure) => failure);
    expect(error).toBeInstanceOf(CorruptStateError);
    expect(readFileSync(error.keptAs, 'utf8')).toBe(text);
    expect(await file.read()).toBeUndefined();
  },
);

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
