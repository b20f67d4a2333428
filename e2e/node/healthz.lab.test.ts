import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import {
  caulkCommand,
  describeWith,
  hangDirectory,
  spawnOwned,
  startAgent,
  startNats,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { healthz, PATIENT, whileFrozen } from './support.js';

describeWith(['namespaces', 'nats-server', 'kubectl'], '/healthz', () => {
  test('fails on every port while the broker or the disk hangs, but not for the runtime', async () => {
    await using scope = testScope();
    const nats = await startNats(scope);
    const agent = await startAgent(scope, { args: ['--nats', nats.url] });
    const aloneDir = tempDir(scope);
    const flags = ['--root-dir', aloneDir, '--nats', nats.url, '--service-port=9001'];
    const alone = spawnOwned(scope, caulkCommand(), ['run', 'pod-killer', ...flags]);
    await alone.waitForOutput('pod-killer is ready');
    const api = async () => {
      const { stdout, stderr } = await agent.kubectl('get', '--raw', '/healthz');
      return stdout + stderr;
    };
    const answers = () => Promise.all([healthz(), healthz(9001), api()]);
    const all = (words) => Array(3).fill(expect.stringContaining(words));
    const well = ['200 ok', '200 ok', 'ok'];
    expect(await answers()).toEqual(well);

    expect(await whileFrozen(nats.pid, answers)).toEqual(all('the broker does not answer'));
    await expect.poll(answers, PATIENT).toEqual(well);

    {
      await using hung = scope.child('hung');
      for (const rootDir of [agent.rootDir, aloneDir]) hangDirectory(hung, join(rootDir, 'caulk'));
      expect(await answers()).toEqual(all('the disk of the root directory hangs'));
      expect(await healthz()).toMatch(/^500 /);
      expect(await healthz(9001, '/livez')).toBe('200 ok');
      const status = spawnOwned(scope, caulkCommand(), ['status', '--root-dir', agent.rootDir]);
      await status.waitForOutput(`the disk of ${agent.rootDir} hangs`);
    }
    await expect.poll(answers, PATIENT).toEqual(well);
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
  });
});
