import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { PullRecords } from '../../src/images/pull-records.js';
import { isExempt } from '../../src/images/verification.js';

test('version 1 opens, and the image of a pull that a crash cut off is not taken for preloaded', async () => {
  await using scope = testScope();
  const stateDir = tempDir(scope);
  cpSync(join(import.meta.dirname, '../fixtures/image-pulls-v1'), stateDir, { recursive: true });
  const store = { idOf: async () => 'sha256:dd', ids: async () => ['sha256:bb', 'sha256:dd'] };
  const read = (records) =>
    Promise.all(['aa', 'bb', 'cc', 'dd'].map((id) => records.proofsFor(`sha256:${id}`, store)));
  const records = new PullRecords({ env: realEnv, stateDir });
  expect(await read(records)).toEqual([['anyone'], ['team/login'], ['preloaded'], []]);
  await records.settle(store);
  expect(await read(new PullRecords({ env: realEnv, stateDir }))).toEqual([
    ['preloaded'],
    ['team/login'],
    ['preloaded'],
    [],
  ]);
});

test.for([
  ['NeverVerify', [true, true, true]],
  ['NeverVerifyPreloadedImages', [false, true, true]],
  ['NeverVerifyAllowlistedImages', [false, true, false]],
  ['AlwaysVerify', [false, false, false]],
])('%s exempts, of a pulled, a listed and another preloaded image: %j', ([policy, expected]) => {
  const config = {
    imagePullCredentialsVerificationPolicy: policy,
    preloadedImagesVerificationAllowlist: ['example.com/team/*'],
  };
  const images = [
    ['example.com/team/app', false],
    ['example.com/team/app', true],
    ['example.com/teams', true],
  ];
  expect(images.map((image) => isExempt(config, ...image))).toEqual(expected);
});
