// usage: npm run e2e:vm -- [--guests containerd-1,containerd-2] [-t TEST] [FILE]
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import { ExitCode, runProcess } from '@caulk/service';
import { chosen } from '../bench/driver/options.js';
import { onPath } from '../programs/find.js';
import { whyNoSandbox } from '../sandbox/command.js';
import { GUESTS } from './guests.js';
import { ensureImage } from './image.js';

const HOST_PROGRAMS = {
  'qemu-system-x86_64': 'qemu-system-x86',
  mmdebstrap: 'mmdebstrap',
  mke2fs: 'e2fsprogs',
  ssh: 'openssh-client',
};

function checkHost(): void {
  const missing = Object.entries(HOST_PROGRAMS).filter(([name]) => !onPath(name));
  const packages = missing.map(([, name]) => name).join(' ');
  if (packages) throw new Error(`programs are missing: apt-get install ${packages}`);
  if (process.arch !== 'x64') throw new Error('the guests are amd64, and so must this machine be');
  const obstacle = whyNoSandbox();
  if (obstacle) throw new Error(`the guests run in a sandbox: ${obstacle}`);
}

await runProcess('e2e:vm', async (scope) => {
  const { values, positionals } = parseArgs({
    options: { guests: { type: 'string' }, test: { type: 'string', short: 't' } },
    allowPositionals: true,
  });
  const names = chosen(
    'guests',
    values.guests,
    GUESTS.map(({ name }) => name),
  );
  checkHost();
  let failed = false;
  for (const guest of GUESTS.filter(({ name }) => names.includes(name))) {
    await ensureImage(scope, guest);
    const args = [
      ...['run', '--no-file-parallelism', '--reporter=verbose'],
      ...(values.test ? ['-t', values.test] : []),
      ...(positionals.length > 0 ? positionals.map((name) => `e2e/vm/${name}`) : ['e2e/vm/']),
    ];
    const env = { ...process.env, CAULK_TEST_GUEST: guest.name, CI: 'true' };
    const tests = spawn('vitest', args, { env, stdio: 'inherit', signal: scope.signal });
    const [code] = (await once(tests, 'exit')) as [number | null];
    failed ||= code !== 0;
  }
  if (failed) throw new ExitCode(1);
});
