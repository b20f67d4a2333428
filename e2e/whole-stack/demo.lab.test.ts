import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { caulkCommand, describeWith, mountsUnder, runOk, spawnOwned } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

const REPOSITORY = join(import.meta.dirname, '../..');
const DEMO = ['--import=tsx', '--conditions=@caulk/source', 'tools/src/demo/main.ts'];

async function startDemo(scope, env = {}) {
  const demo = spawnOwned(scope, process.execPath, DEMO, {
    cwd: REPOSITORY,
    env: { CAULK_DEMO_COMMAND: caulkCommand(), ...env },
    label: 'demo',
  });
  await demo.waitForOutput('Ctrl-C ends the demo', 150_000);
  const lines = demo.stdout().split('another terminal:')[1].trim().split('\n\n')[0].split('\n');
  const outputs = [];
  for (const line of lines) outputs.push(await runOk(scope, 'sh', ['-c', line]));
  return { demo, outputs, rootDir: /--root-dir (\S+)/.exec(demo.stdout())[1] };
}

describeWith(['containerd', 'nats-server', 'kubectl'], 'the demo', () => {
  test(
    'prints lines that work, and leaves nothing behind on Ctrl-C',
    { timeout: 180_000 },
    async () => {
      await using scope = testScope();
      const network = () => readFileSync('/proc/net/dev', 'utf8').match(/\w+:/g);
      const before = network();
      const { demo, outputs, rootDir } = await startDemo(scope);
      expect(outputs[0]).toMatch(/^widget-\d\n$/);
      expect(outputs[1]).toMatch(/example.com\/widget +3 +3 +2\n[^]*default\/demo-node +Running/);
      expect(network()).toEqual(before);

      demo.child.kill('SIGINT');
      expect(await demo.exited).toEqual({ code: 0, signal: null });
      expect(demo.stderr()).toBe('');
      expect(existsSync(dirname(rootDir))).toBe(false);
      expect(mountsUnder(dirname(rootDir))).toEqual([]);
      expect(await runOk(scope, 'busybox', ['ps', '-o', 'args'])).not.toMatch(
        /containerd|nats-server|sleep 86400/,
      );
    },
  );

  test(
    'says why where pods cannot run, and runs its plugin half',
    { timeout: 180_000 },
    async () => {
      await using scope = testScope();
      const { demo, outputs, rootDir } = await startDemo(scope, {
        NODE_OPTIONS: '--import=data:text/javascript,process.getuid=()=>1000',
      });
      expect(demo.stdout()).toContain('Pods cannot run here: namespaces need root');
      expect(outputs[0]).toContain('widget-2');
      demo.child.kill('SIGINT');
      expect(await demo.exited).toEqual({ code: 0, signal: null });
      expect(existsSync(rootDir)).toBe(false);
    },
  );
});
