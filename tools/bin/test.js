// `npm test`: the checks run beside the tests, in the moments that those leave free.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import os from 'node:os';
import process from 'node:process';
import { buffer } from 'node:stream/consumers';

const check = spawn('npm', ['run', '--silent', 'check'], {
  stdio: ['ignore', 'pipe', 'pipe'],
  // Memory is traded for CPU time, which is what a run is short of.
  env: { ...process.env, NODE_OPTIONS: '--max-semi-space-size=128' },
});
os.setPriority(check.pid, os.constants.priority.PRIORITY_LOW);
const tests = spawn('vitest', ['run', ...process.argv.slice(2)], { stdio: 'inherit' });
const [[testsCode], [checkCode], ...printed] = await Promise.all([
  once(tests, 'exit'),
  once(check, 'exit'),
  buffer(check.stdout),
  buffer(check.stderr),
]);
for (const output of printed) process.stderr.write(output);
process.exitCode = testsCode === 0 && checkCode === 0 ? 0 : 1;
