import { execFileSync } from 'node:child_process';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { startProxy } from './proxy.js';

const LONG = 'a line\n'.repeat(30_000);

async function startWithLogs(scope, settings = {}) {
  const hostRoot = tempDir(scope);
  const logs = join(hostRoot, 'var/log');
  mkdirSync(join(logs, 'pods'), { recursive: true });
  writeFileSync(join(logs, 'pods/0.log'), LONG);
  writeFileSync(join(hostRoot, 'var/secret'), 'hidden');
  const { get, admin } = await startProxy(scope, { hostRoot, ...settings });
  // As an option, since a URL would lose its dots before it is sent.
  return { hostRoot, logs, ask: (path) => get('', { ...admin(), path }) };
}

describeWith(['nats-server'], "the node's logs", () => {
  test('are listed and served, also through symlinks that stay among them', async () => {
    await using scope = testScope();
    const { logs, ask } = await startWithLogs(scope);
    symlinkSync(join(logs, 'pods/0.log'), join(logs, 'absolute'));
    symlinkSync('../pods', join(logs, 'pods/again'));
    writeFileSync(join(logs, '<b>:"x'), '');
    for (const path of ['pods/0.log', 'absolute', 'pods/again/0.log']) {
      expect(await ask(`/logs/${path}`)).toMatchObject({ status: 200, body: LONG });
    }
    expect((await ask('/logs/')).body.match(/<a .*/g)).toEqual([
      '<a href="%3Cb%3E%3A%22x">&#60;b&#62;:&#34;x</a>',
      '<a href="absolute">absolute</a>',
      '<a href="pods/">pods/</a>',
    ]);
    expect((await ask('/logs/pods')).status).toBe(301);
  });

  test('no path or symlink leads out of them, and only files are read', async () => {
    await using scope = testScope();
    const { hostRoot, logs, ask } = await startWithLogs(scope);
    symlinkSync(join(hostRoot, 'var/secret'), join(logs, 'absolute'));
    symlinkSync('../..', join(logs, 'pods/up'));
    symlinkSync('loop', join(logs, 'loop'));
    execFileSync('mkfifo', [join(logs, 'pipe')]);
    const expected = {
      '../secret': 403,
      '%2e%2e%2fsecret': 403,
      absolute: 403,
      'pods/up/secret': 403,
      'pods/up/none': 403,
      pipe: 403,
      loop: 404,
      none: 404,
      'pods/0.log/below': 404,
      ['x'.repeat(300)]: 404,
      'a%00': 400,
      '?query=kubelet': 400,
    };
    for (const [path, status] of Object.entries(expected)) {
      expect((await ask(`/logs/${path}`)).status, path).toBe(status);
    }
  });

  test.for(['enableSystemLogHandler', 'enableDebuggingHandlers'])(
    'are off with %s',
    async (setting) => {
      await using scope = testScope();
      const { ask } = await startWithLogs(scope, { [setting]: false });
      expect((await ask('/logs/pods/0.log')).status).toBe(405);
    },
  );
});
