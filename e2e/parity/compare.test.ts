import { expect, test } from 'vitest';
import { checkValues } from './compare.js';

const EXCUSES = [{ paths: ['*/status/hostIP'], caulk: '10.0.0.1' }];
const CLEAN = { unexcused: [], wrong: [], noLongerDiffers: [] };

/** Two pods. The second one's status is given. */
const check = (status, excuses = EXCUSES) =>
  checkValues(
    { a: { status: {} }, b: { status: {} } },
    { a: { status: { hostIP: '10.0.0.1' } }, b: { status } },
    excuses,
  );

test('a difference passes only with the value that its excuse gives', () => {
  expect(check({ hostIP: '10.0.0.1' })).toEqual(CLEAN);
  expect(check({ hostIP: '10.0.0.9' })).toEqual({
    ...CLEAN,
    wrong: [{ path: 'b/status/hostIP', caulk: '10.0.0.9', expected: '10.0.0.1' }],
  });
  expect(check({ hostIP: '10.0.0.1', phase: 'Failed' })).toEqual({
    ...CLEAN,
    unexcused: [{ path: 'b/status/phase', caulk: 'Failed' }],
  });
});

test('an excuse fails if even one of its pods does not differ, or if it has no pod', () => {
  expect(check({})).toEqual({ ...CLEAN, noLongerDiffers: ['b/status/hostIP'] });
  const stale = { paths: ['gone/status/podIP'], caulk: '10.0.0.1' };
  expect(check({ hostIP: '10.0.0.1' }, [...EXCUSES, stale])).toEqual({
    ...CLEAN,
    noLongerDiffers: ['gone/status/podIP'],
  });
});

test('a loop device that appears between the two runs is no difference, and another device is', () => {
  const withDevices = (...paths) => ({ a: { devices: paths.map((path) => ({ path })) } });
  const before = withDevices('/dev/loop7', '/dev/null');
  expect(checkValues(before, withDevices('/dev/loop7', '/dev/loop8', '/dev/null'), [])).toEqual(
    CLEAN,
  );
  expect(checkValues(before, withDevices('/dev/null', '/dev/zero'), []).unexcused).toHaveLength(1);
});
