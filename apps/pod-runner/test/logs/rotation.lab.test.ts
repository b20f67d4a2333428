import { existsSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { Wakeup } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startContainerd } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { LogRotation, rotateLogs } from '../../src/resources/logs/rotation.js';
import { serviceWithoutBus } from '../manifests/service.js';
import { startContainer } from './container.js';

async function node(scope, settings) {
  const { endpoint } = await startContainerd(scope);
  const service = serviceWithoutBus(scope.child('agent'), {
    containerRuntimeEndpoint: endpoint,
    containerLogMaxSize: 2_000,
    ...settings,
  });
  return {
    service,
    runtime: new Runtime(scope, realEnv, service.config),
  };
}

describeWith(['containerd'], 'log rotation', () => {
  test('a busy log is rotated long before the next interval, and loses no line', async () => {
    await using scope = testScope();
    const { service, runtime } = await node(scope, {
      containerLogMonitorIntervalMs: 3_600_000,
    });
    const command = 'for i in $(seq 0 50 500000); do seq $i $((i + 49)); sleep 0.02; done';
    const foreign = await startContainer(scope, runtime, {
      command,
    });
    const { containerId, logDirectory, logPath } = await startContainer(scope, runtime, {
      command,
    });
    await expect.poll(() => statSync(logPath).size).toBeGreaterThan(0);
    service.scope.task('rotation', '', (task) =>
      rotateLogs(
        task,
        { service, runtime },
        () => [{ containerId, path: logPath, startedAt: Date.now() }],
        new Wakeup(),
      ),
    );

    const seen = new Set();
    const countRotations = () => {
      for (const name of readdirSync(logDirectory)) if (/\d{6}$/.test(name)) seen.add(name);
      return seen.size;
    };
    await expect.poll(countRotations).toBeGreaterThan(6);
    await runtime.call('stopContainer', { containerId, timeout: 0n });
    const names = () => readdirSync(logDirectory).sort();
    await expect.poll(() => names().filter((name) => name.endsWith('.tmp'))).toEqual([]);
    expect(service.problems()).toEqual([]);
    await service.scope.close();

    // A rotation that met the stop has removed the oldest file, and made no new one.
    expect(
      names()
        .join(' ')
        .replace(/\d{8}-\d{6}/g, 'T'),
    ).toMatch(/^0.log( 0.log.T.gz){1,3}( 0.log.T){1,2}$/);
    expect(names().length).toBeLessThanOrEqual(5);
    const [live, ...rotated] = names().map((name) => {
      const bytes = readFileSync(join(logDirectory, name));
      return name.endsWith('.gz') ? gunzipSync(bytes) : bytes;
    });
    const numbers = [...[...rotated, live].join('').matchAll(/ F (\d+)\n/g)].map(([, number]) =>
      Number(number),
    );
    expect(numbers.length).toBeGreaterThan(100);
    expect(numbers).toEqual(numbers.map((_, index) => numbers[0] + index));
    expect(readdirSync(foreign.logDirectory)).toEqual(['0.log']);
  });

  test('a failed reopen is undone and reported, and a deleted log is reopened', async () => {
    await using scope = testScope();
    const { service, runtime } = await node(scope);
    const { containerId, logDirectory, logPath } = await startContainer(scope, runtime, {
      command: 'seq 100; sleep 600',
    });
    await expect.poll(() => readFileSync(logPath, 'utf8')).toContain('F 100');
    let failing = true;
    const faulty = {
      call: (method, ...args) =>
        failing && method === 'reopenContainerLog'
          ? Promise.reject(new Error('no luck'))
          : runtime.call(method, ...args),
    };
    const rotation = new LogRotation(scope, faulty, service);
    rotation.list([{ containerId, path: logPath, startedAt: Date.now() }]);
    const check = () => rotation.check('all');

    await check();
    expect(readdirSync(logDirectory)).toEqual(['0.log']);
    expect(rotation.problems()).toEqual([`${logPath} cannot be rotated: no luck`]);
    failing = false;
    await check();
    expect(readdirSync(logDirectory)).toHaveLength(2);
    expect(rotation.problems()).toEqual([]);
    rmSync(logPath);
    await check();
    expect(existsSync(logPath)).toBe(true);
  });
});
