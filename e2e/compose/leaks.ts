import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePort } from '@caulk/tools/lab';
import { describe, expect, test } from 'vitest';
import { containerOf } from './stack.js';
import { expectClean, type World } from './world.js';

export function leaks(world: World): void {
  describe('caulk leaks', () => {
    test('exits 1 and names a socket that was leaked on purpose', async () => {
      const { stack } = world;
      const port = await freePort();
      const [preload, override] = ['leak.cjs', 'leak.json'].map((name) =>
        join(stack.configDir, name),
      );
      const leak = `require('node:net').createServer().listen(${port}, '127.0.0.1')`;
      writeFileSync(preload, `process.on('SIGUSR2', () => ${leak});`);
      const environment = { NODE_OPTIONS: `--require ${preload}` };
      writeFileSync(override, JSON.stringify({ services: { 'pod-killer': { environment } } }));
      await stack.compose('--file', override, 'up', '--detach', '--no-deps', 'pod-killer');
      await stack.untilReady();
      await expectClean(stack);

      process.kill(await stack.pidOf('pod-killer'), 'SIGUSR2');

      const { code, stdout } = await stack.caulk('leaks');
      expect(stdout).toMatch(new RegExp(`^pod-killer.* no scope owns: TCP port ${port} listening`));
      expect(code).toBe(1);
    });

    test('names a container that does not answer, as inspect does', async () => {
      const { stack } = world;
      await stack.docker('stop', containerOf('plugin-watcher'));
      for (const result of await Promise.all([stack.caulk('leaks'), stack.caulk('inspect')])) {
        expect(result.stdout + result.stderr).toContain('plugin-watcher is not running');
        expect(result.code).toBe(1);
      }
    });
  });
}
