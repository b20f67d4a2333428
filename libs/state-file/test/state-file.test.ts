import { chmodSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { CorruptStateError, NewerStateError, StateFile } from '../src/index.js';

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
  const file = new StateFile(realEnv, join(directory, 'state.json'), format);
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
  const file = new StateFile(realEnv, join(tempDir(scope), 'state.json'), format);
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
    const file = new StateFile(realEnv, join(tempDir(scope), 'state.json'), format);
    writeFileSync(file.path, text);
    const error = await file.read().catch((failure) => failure);
    expect(error).toBeInstanceOf(CorruptStateError);
    expect(readFileSync(error.keptAs, 'utf8')).toBe(text);
    expect(await file.read()).toBeUndefined();
  },
);

test('a value that is stored already is not written again, unless others can read it', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'state.json');
  const inodeAfter = async (value) => {
    await new StateFile(realEnv, path, format).write(value);
    return statSync(path).ino;
  };
  const first = await inodeAfter(1);
  expect(await inodeAfter(1)).toBe(first);
  expect(await inodeAfter(2)).not.toBe(first);
  chmodSync(path, 0o644);
  await inodeAfter(2);
  expect(statSync(path).mode & 0o777).toBe(0o600);
});
