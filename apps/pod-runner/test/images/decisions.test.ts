import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { bytesToFree } from '../../src/images/clean-up.js';
import { credentialsFor, parseCredentials } from '../../src/images/keyring.js';
import { credentialPaths, readNodeCredentials } from '../../src/images/node-credentials.js';
import { ImageUsage } from '../../src/images/usage.js';

const auths = (...keys) =>
  Object.fromEntries(keys.map((key) => [key, { username: key, password: 'p' }]));
const matching = (repository, ...keys) =>
  credentialsFor(
    repository,
    parseCredentials(JSON.stringify({ auths: auths(...keys) }), 'config.json'),
  ).map(({ username }) => username);

test.each([
  ['r.test/a', 'r.test', true],
  ['r.test/a', 'https://r.test/v2/', true],
  ['r.test/a/b', 'r.test/a', true],
  ['a.r.test/a', '*.r.test', true],
  ['eu1.r.test/a', 'eu*.r.*', true],
  ['[::1]:5000/a', '[::1]:5000', true],
  ['busybox', 'https://index.docker.io/v1/', true],
  ['busybox', 'docker.io/library', true],
  ['r.test/b', 'r.test/a', false],
  ['r.test:5000/a', 'r.test', false],
  ['a.b.r.test/a', '*.r.test', false],
  ['r.test.other.test/a', 'r.test', false],
  ['r-test.test/a', 'r.test.test', false],
  ['localhost/a', 'https://index.docker.io/v1/', false],
])('credentials for %s from %s: %s', (repository, key, matches) => {
  expect(matching(repository, key)).toEqual(matches ? [key] : []);
});

test('the most specific credentials come first', () => {
  expect(matching('a.test/b/c', '*.test', 'a.test', 'a.test/b')).toEqual([
    'a.test/b',
    'a.test',
    '*.test',
  ]);
});

test('the first readable file counts, and a broken one is named but not quoted', async () => {
  await using scope = testScope();
  const [root, working, home] = [tempDir(scope), tempDir(scope), tempDir(scope)];
  const read = () =>
    readNodeCredentials(
      realEnv.disk,
      credentialPaths(root, working, home).filter((path) => !path.startsWith('/.')),
    );
  writeFileSync(join(root, '.dockercfg'), JSON.stringify({ old: { auth: btoa('u:p:q') } }));
  expect((await read()).keyring).toMatchObject([
    { location: 'old', auth: { username: 'u', password: 'p:q' } },
  ]);
  mkdirSync(join(home, '.docker'));
  writeFileSync(
    join(home, '.docker/config.json'),
    JSON.stringify({ auths: { ...auths('home'), empty: {} }, credsStore: 'x' }),
  );
  writeFileSync(join(root, 'config.json'), '{"auths": hunter2');
  expect(await read()).toMatchObject({
    keyring: [{ location: 'home' }],
    notes: [
      `${root}/config.json was passed over: it is not JSON`,
      expect.stringContaining('helpers'),
    ],
  });
});

test.each([
  [16, 85, 0],
  [15, 85, 5],
  [0, 85, 20],
  [0, 100, 0],
  [25, 70, 5],
])(
  'with %i of 100 bytes free and a threshold of %i, %i are freed',
  (availableBytes, high, bytes) => {
    const thresholds = { imageGCHighThresholdPercent: high, imageGCLowThresholdPercent: 80 };
    expect(bytesToFree({ capacityBytes: 100, availableBytes }, thresholds)).toBe(bytes);
  },
);

test('an image that is being looked up is not removed', async () => {
  await using scope = testScope();
  const usage = new ImageUsage();
  const run = scope.child('run');
  const found = usage.lookUp(scope, async () => {
    await scope.sleep(5);
    usage.of(run).ids.set('name', 'id');
  });
  expect(await usage.removeUnlessHeld('id', async () => {})).toBe(false);
  await found;
  await run.close();
  expect(await usage.removeUnlessHeld('id', async () => {})).toBe(true);
});
