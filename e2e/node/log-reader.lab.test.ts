import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { caulkCommand, describeWith, manifestsIn, run, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { healthz, PATIENT } from './support.js';

const FILES = 20;

/** An agent whose log nobody reads, and that has had megabytes to say. */
async function startUnread(scope, ...flags) {
  const rootDir = tempDir(scope, '/run');
  // Each is warned of, with its long path, once for each of its unknown fields.
  const { manifestDir, writeManifest } = manifestsIn(
    join(rootDir, ...Array(15).fill('\u009b'.repeat(120))),
  );
  const unknown = Array.from({ length: 10 }, (_, index) => [`unknown${index}`, 1]);
  for (let index = 0; index < FILES; index++) {
    const spec = {
      containers: [{ name: 'main', image: 'none:1' }],
      ...Object.fromEntries(unknown),
    };
    writeManifest(`${index}.json`, {
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name: `p${index}` },
      spec,
    });
  }
  const args = ['up', '--root-dir', rootDir, '--pod-manifest-path', manifestDir, ...flags];
  const agent = spawn(caulkCommand(), args, { stdio: ['ignore', 'pipe', 'ignore'] });
  const exited = once(agent, 'exit');
  scope.defer(async () => {
    agent.kill('SIGKILL');
    agent.stdout.destroy();
    await exited;
  });
  await expect.poll(healthz, PATIENT).toBe('200 ok');
  const pods = async () =>
    JSON.parse(
      (await run(scope, caulkCommand(), ['pods', '--root-dir', rootDir, '-o', 'json'])).stdout,
    ).pods;
  await expect.poll(pods, PATIENT).toHaveLength(FILES);
  return agent;
}

describeWith(['nats-server'], 'a log reader that has stalled', () => {
  test.for([['one process'], ['several', '--split']])(
    'holds up neither health checks nor SIGTERM, in %s',
    async ([, ...flags]) => {
      await using scope = testScope();
      const agent = await startUnread(scope, ...flags);
      expect(await healthz()).toBe('200 ok');
      agent.kill('SIGTERM');
      await expect.poll(() => agent.exitCode, PATIENT).toBe(0);
    },
  );

  test('loses the lines past a bound, and is told how many', async () => {
    await using scope = testScope();
    const agent = await startUnread(scope);
    let log = '';
    agent.stdout.setEncoding('utf8').on('data', (text) => (log += text));
    await expect.poll(() => log).toMatch(/"lines":[1-9]\d*,"msg":"the log's reader was too slow/);
    expect(log.length).toBeLessThan(2 * 1024 * 1024);
    expect(log).not.toContain('\u009b');
    for (const line of log.split('\n').slice(0, -1))
      expect(JSON.parse(line)).toHaveProperty('level');
  });
});
