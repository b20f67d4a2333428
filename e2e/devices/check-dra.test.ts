import { testScope } from '@caulk/scope/testing';
import { startDraDriver } from '@caulk/tools/dra';
import { caulkCommand, run, spawnOwned, tempDir } from '@caulk/tools/lab';
import { describe, expect, test } from 'vitest';

async function setUp(scope, options = {}) {
  const driver = await startDraDriver(scope, { rootDir: tempDir(scope), ...options });
  const args = ['plugin', 'check', driver.socket];
  return {
    driver,
    args,
    check: (flags = ['--claim', 'ns/gpu/u1']) => run(scope, caulkCommand(), [...args, ...flags]),
    calls: () => driver.requests.map(({ call }) => call).join(' '),
  };
}

describe('caulk plugin check, of a DRA driver', () => {
  test('prepares and unprepares the claim twice each, and reads the health', async () => {
    await using scope = testScope();
    const devices = () => [{ cdiDeviceIds: ['example.com/gpu=g0'] }];
    const { driver, check, calls } = await setUp(scope, { health: true, devices });
    driver.report('gpu', 'Healthy');
    driver.report('spare', 'Unhealthy');

    const { code, stdout } = await check();

    expect(stdout).toMatch(/PASS +prepare .*pool\/gpu as example.com\/gpu=g0\n/);
    expect(stdout).toMatch(/PASS +health +1 of 2 devices healthy\nPASS +unprepare/);
    expect(driver.requests[0].claims).toEqual([{ namespace: 'ns', name: 'gpu', uid: 'u1' }]);
    expect([code, calls(), driver.holds]).toEqual([0, 'prepare prepare unprepare unprepare', []]);
  });

  test('fails a driver that gives other devices the second time, or cannot unprepare', async () => {
    await using scope = testScope();
    let count = 0;
    const devices = () => [{ deviceName: `g${count++}` }];
    const { driver, check } = await setUp(scope, { version: 'v1beta1', devices });
    driver.inject('unprepare', { error: 'it is busy' });

    const { code, stdout } = await check();

    expect(stdout).toMatch(/FAIL +prepare .*it gave pool\/g0, and then pool\/g1/);
    expect(stdout).toMatch(/FAIL +unprepare .*it is busy \(the claim may still be prepared\)/);
    expect(code).toBe(1);
  });

  test('at Ctrl-C it lets the call end, and unprepares', async () => {
    await using scope = testScope();
    const { driver, args, calls } = await setUp(scope);
    let release;
    driver.inject('prepare', { hold: new Promise((resolve) => (release = resolve)) });
    const check = spawnOwned(scope, caulkCommand(), [...args, '--claim', 'ns/gpu/u1']);
    await expect.poll(calls).toBe('prepare');

    check.child.kill('SIGINT');
    await check.waitForOutput('interrupted: undoing');
    release();

    expect((await check.exited).code).toBe(1);
    expect([calls(), driver.holds, driver.overlaps]).toEqual(['prepare unprepare', [], []]);
  });

  test.for([
    ['--inline', /FAIL +type .*are for a CSIPlugin/],
    ['--claim gpu', /must be NAMESPACE\/NAME\/UID/],
    ['--claim ns/gpu/u1 --fs-type xfs', /--fs-type is about a volume/],
  ])('refuses %s', async ([flags, pattern]) => {
    await using scope = testScope();
    const { check, calls } = await setUp(scope);
    const { code, stdout, stderr } = await check(flags.split(' '));
    expect(stdout + stderr).toMatch(pattern);
    expect([code, calls()]).toEqual([1, '']);
  });
});
