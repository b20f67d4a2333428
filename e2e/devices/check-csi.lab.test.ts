import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { status } from '@caulk/grpc';
import { testScope } from '@caulk/scope/testing';
import { loopDevicesUnder, startCsiDriver } from '@caulk/tools/csi';
import { caulkCommand, describeWith, run, spawnOwned, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

const VOLUME = ['--volume-handle', 'h'];

async function setUp(scope) {
  const [rootDir, work] = [tempDir(scope), tempDir(scope)];
  const capabilities = ['STAGE_UNSTAGE_VOLUME', 'GET_VOLUME_STATS'];
  const driver = await startCsiDriver(scope, { rootDir, capabilities });
  const file = join(driver.dataOf('h'), 'precious');
  writeFileSync(file, 'data');
  const args = (flags, socket = driver.registrationSocket) =>
    ['plugin', 'check', socket, '--work-dir', work].concat(flags);
  return {
    driver,
    work,
    args,
    check: (...given) => run(scope, caulkCommand(), args(...given)),
    data: () => readFileSync(file, 'utf8'),
    calls: () =>
      driver.calls
        .filter(({ handle }) => handle)
        .map(({ method }) => method.replace(/^node(Get)?|Volume/g, ''))
        .join(' '),
  };
}

describeWith([], 'caulk plugin check, of a CSI driver', () => {
  test('takes a volume through its life with each call twice, and leaves nothing', async () => {
    await using scope = testScope();
    const { driver, work, check, calls, data } = await setUp(scope);
    const secrets = join(tempDir(scope), 'secrets.json');
    writeFileSync(secrets, '{"key":"hunter2"}');
    const flags = `--attribute a=b=c --publish-context d=e --fs-type xfs --mount-option noatime --read-only --access-mode ReadOnlyMany --secrets ${secrets} -o json`;

    const { code, stdout } = await check([...VOLUME, ...flags.split(' ')]);

    const { points } = JSON.parse(stdout);
    expect(points.map(({ name }) => name).join(' ')).toBe(
      'handshake version name endpoint register notify reconnect identity probe offers stage publish stats unpublish unstage leftovers',
    );
    expect(points.filter(({ outcome }) => outcome !== 'pass')).toEqual([]);
    expect(calls()).toBe(
      'Stage Stage Publish Publish Stats Stats Unpublish Unpublish Unstage Unstage',
    );
    expect(driver.callsFor('h', 'nodePublishVolume')[0].request).toMatchObject({
      readonly: true,
      secrets: { key: 'hunter2' },
      volumeContext: { a: 'b=c' },
      publishContext: { d: 'e' },
      volumeCapability: {
        mount: { fsType: 'xfs', mountFlags: ['noatime'] },
        accessMode: { mode: 3 },
      },
    });
    expect([code, driver.violations, readdirSync(work), data()]).toEqual([0, [], [], 'data']);
  });

  test("passes an inline and a block volume, on the driver's own socket", async () => {
    await using scope = testScope();
    const { driver, work, check } = await setUp(scope);

    const inline = await check(['--inline'], driver.endpoint);
    expect(inline).toMatchObject({ code: 0, stdout: expect.stringMatching(/SKIP +stage/) });
    const published = driver.calls.find(({ method }) => method === 'nodePublishVolume');
    expect(published.request.volumeContext['csi.storage.k8s.io/ephemeral']).toBe('true');

    expect(await check([...VOLUME, '--block'], driver.endpoint)).toMatchObject({ code: 0 });
    expect(driver.callsFor('h')[0].request.volumeCapability.block).toEqual({});
    expect([readdirSync(work), loopDevicesUnder(driver.directory)]).toEqual([[], []]);
  });

  test('names the mounts of a driver that lies, and deletes nothing through them', async () => {
    await using scope = testScope();
    const { driver, check, calls, data } = await setUp(scope);
    driver.faults.lie('nodeUnpublishVolume', { times: Infinity });

    const { code, stdout } = await check(VOLUME);

    expect(stdout).toMatch(/FAIL +unpublish .*still mounted.*\nSKIP +unstage/);
    expect(stdout).toMatch(/FAIL +leftovers .*the mount \S+globalmount, the mount \S+\/mount:/);
    expect([code, data(), calls().includes('Unstage')]).toEqual([1, 'data', false]);
  });

  test('fails a second mount, a second undo that fails, and a file that is left', async () => {
    await using scope = testScope();
    const { driver, check, data } = await setUp(scope);
    const second = (method, act) => {
      let count = 0;
      driver.faults.inject(method, (call) => void (++count === 2 && act(call.request)), {
        times: 2,
      });
    };
    second('nodePublishVolume', ({ targetPath }) => {
      execFileSync('mount', ['-n', '--make-private', targetPath]);
      execFileSync('mount', ['-n', '--bind', driver.dataOf('h'), targetPath]);
    });
    second('nodeUnstageVolume', ({ stagingTargetPath }) => {
      mkdirSync(join(stagingTargetPath, 'cache'));
      throw new Error('it is not staged');
    });

    const { stdout } = await check(VOLUME);

    expect(stdout).toMatch(/FAIL +publish .*not idempotent.*mounted \S+ again/);
    expect(stdout).toMatch(/FAIL +unstage .*not idempotent.*it is not staged/);
    expect(stdout).toMatch(/FAIL +leftovers +it left the directory \S+globalmount\/cache:/);
    expect(data()).toBe('data');
  });

  test.for([
    ['a refusal', status.FAILED_PRECONDITION, 'before', 'Stage'],
    ['an uncertain outcome', status.UNAVAILABLE, 'after', 'Stage Unstage Unstage'],
  ])('undoes only what may be done after %s, and shows no secret', async (row) => {
    const [, code, moment, expected] = row;
    await using scope = testScope();
    const { driver, work, check, calls } = await setUp(scope);
    const secrets = join(tempDir(scope), 'secrets.json');
    writeFileSync(secrets, '{"key":"hunter2"}');
    const message = ({ request }) => `bad key ${request.secrets.key}`;
    driver.faults.fail('nodeStageVolume', { code, moment, message });

    const { stdout } = await check([...VOLUME, '--secrets', secrets]);

    expect(stdout).toMatch(/FAIL +stage .*bad key \[secret\]\n/);
    expect([calls(), readdirSync(work)]).toEqual([expected, []]);
  });

  test('at Ctrl-C it lets the call end, and undoes it', async () => {
    await using scope = testScope();
    const { driver, work, args, calls, data } = await setUp(scope);
    const hang = driver.faults.hang('nodePublishVolume');
    const check = spawnOwned(scope, caulkCommand(), args([...VOLUME, '--timeout', '1m']));
    await expect.poll(() => hang.hits).toBe(1);

    check.child.kill('SIGINT');
    await check.waitForOutput('interrupted: undoing');
    hang.clear();

    expect((await check.exited).code).toBe(1);
    expect(calls()).toBe('Stage Stage Publish Unpublish Unstage');
    expect([driver.violations, readdirSync(work), data()]).toEqual([[], [], 'data']);
  });
});
