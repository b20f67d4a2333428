import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, cpSync, openSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { healthOf, heldForSocket, inspectionOf } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { startNats, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import {
  busAddressFile,
  completeConfig,
  gatherMetrics,
  startService,
  whyNotReady,
} from '../src/index.js';
import { readableLine } from '../src/log.js';

async function setUp(scope) {
  const nats = await startNats(scope);
  const url = `nats://${nats.user}:${nats.password}@127.0.0.1:${nats.port}`;
  const config = completeConfig({ rootDir: tempDir(scope), nats: url, logLevel: 'silent' });
  const start = (name, setUpService = (service) => service) =>
    startService(scope, name, config, realEnv, setUpService);
  return { nats, start };
}

test('a second copy is refused, and a failed start holds nothing', async () => {
  await using scope = testScope();
  const { start } = await setUp(scope);
  await start('pod-killer');
  await using _ = checkLeaks(scope);
  await expect(start('pod-killer')).rejects.toThrow('another Caulk pod-killer is running');
  await expect(start('pod-runner', () => Promise.reject(new Error('no luck')))).rejects.toThrow(
    'no luck',
  );
});

test('waits for a broker that starts later', async () => {
  await using scope = testScope();
  const { nats, start } = await setUp(scope);
  await nats.stop();
  const [{ bus }] = await Promise.all([start('pod-killer'), nats.start()]);
  expect(await bus.request(healthOf('pod-killer'), null)).toMatchObject({ ready: true });
});

test('a problem shows for as long as its owner is open', async () => {
  await using scope = testScope();
  const service = await (await setUp(scope)).start('pod-killer');
  const problems = async () => (await service.bus.request(healthOf('pod-killer'), null)).problems;
  const owner = service.scope.child('disk');
  service.addProblems(owner, () => ['the disk is full']);
  expect(await problems()).toEqual(['the disk is full']);
  await owner.close();
  expect(await problems()).toEqual([]);
});

test('a health check and a full thread pool fail the health, and a problem does not', async () => {
  await using scope = testScope();
  const service = await (await setUp(scope)).start('pod-killer');
  const failures = async () => (await service.bus.request(healthOf('pod-killer'), null)).failures;
  const owner = service.scope.child('loop');
  service.addProblems(owner, () => ['a pod waits']);
  service.addHealthCheck(owner, () => 'the loop has stalled');
  expect(await failures()).toEqual(['the loop has stalled']);
  expect(await whyNotReady(service.bus)).toContain('pod-killer: the loop has stalled');
  await owner.close();

  const pipe = join(tempDir(scope), 'pipe');
  execFileSync('mkfifo', [pipe]);
  const opens = Array.from({ length: 4 }, () => open(pipe, 'r'));
  const whileFull = await failures();
  const writer = openSync(pipe, 'r+');
  for (const file of await Promise.all(opens)) await file.close();
  closeSync(writer);
  expect(whileFull).toEqual([expect.stringContaining('every worker thread waits')]);
  await expect.poll(failures).toEqual([]);
});

test.runIf(process.platform === 'linux')(
  'an inspection names an unowned socket and a plugin that is gone',
  async () => {
    await using scope = testScope();
    const { nats, start } = await setUp(scope);
    const service = await start('device-manager');
    const inspect = () => service.bus.request(inspectionOf('device-manager'), null);
    expect(await inspect()).toMatchObject({ unownedSockets: [], goneSockets: [] });

    const stray = connect(nats.port, '127.0.0.1');
    await once(stray, 'connect');
    service.scope.child('plugin', 'x', { heldFor: heldForSocket('/no/such.sock') });
    const inspection = await inspect().finally(() => stray.destroy());
    expect(inspection.unownedSockets).toEqual([expect.stringContaining(`to port ${nats.port}`)]);
    expect(inspection.goneSockets).toEqual(['/no/such.sock']);
  },
);

test('the metrics of all services make one page, with each family once', async () => {
  await using scope = testScope();
  const { start } = await setUp(scope);
  const [killer] = await Promise.all([start('pod-killer'), start('pod-runner')]);
  killer.scope.task('job', '', () => Promise.reject(new Error('broke')));
  const lines = (await gatherMetrics(killer.bus)).split('\n');
  expect(lines.filter((line) => line.startsWith('# TYPE caulk_held'))).toHaveLength(1);
  expect(lines).toEqual(
    expect.arrayContaining([
      'caulk_up{service="pod-killer"} 1',
      'caulk_up{service="stream-proxy"} 0',
      'caulk_held{service="pod-killer",kind="bus"} 1',
      'caulk_held{service="pod-runner",kind="bus"} 1',
      'caulk_faults_total{service="pod-killer",kind="task"} 1',
    ]),
  );
});

test('a bus address in format 1 opens', async () => {
  await using scope = testScope();
  const rootDir = tempDir(scope);
  cpSync(join(import.meta.dirname, 'fixtures/root-v1'), rootDir, { recursive: true });
  expect(await busAddressFile(realEnv, rootDir).read()).toEqual({
    url: 'nats://caulk:0123abcd@127.0.0.1:40123',
    nodeName: 'edge-1',
  });
});

test("a plugin's escape codes do not reach a terminal through the log", () => {
  const entry = {
    time: '2026-01-02T03:04:05.000Z',
    level: 'warn',
    service: 'cli',
    msg: 'a\x1b[2J\nb',
    n: 1,
  };
  expect(readableLine(JSON.stringify(entry))).toBe(
    '03:04:05 warn  cli            a\\u001b[2J\\nb n=1\n',
  );
});
