import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { connect } from 'node:net';
import { ownSocket } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { heapAfterGc, run, spawnOwned, startNats, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { discountProgressTimer } from '../src/vitest/progress-timer.js';

test('a closing scope ends its process and removes its directory', async () => {
  const scope = testScope();
  const directory = tempDir(scope);
  const sleeper = spawnOwned(scope, 'sleep', ['600']);
  await scope.close();
  expect(await sleeper.exited).toEqual({ code: null, signal: 'SIGTERM' });
  expect(existsSync(directory)).toBe(false);
});

test('run gives the code and both streams, and has a deadline', async () => {
  await using scope = testScope();
  const result = await run(scope, 'sh', ['-c', 'cat; echo err >&2; exit 3'], { input: 'in' });
  expect(result).toMatchObject({ code: 3, stdout: 'in', stderr: 'err\n' });
  await expect(run(scope, 'sleep', ['600'], { timeoutMs: 50 })).rejects.toThrow('sleep 600');
  expect((await run(scope, '/no/such/program')).stderr).toContain('ENOENT');
});

test('waiting for output fails at once when the process ends', async () => {
  await using scope = testScope();
  const process = spawnOwned(scope, 'sh', ['-c', 'echo broken; exit 1']);
  await expect(process.waitForOutput('ready')).rejects.toThrow(/ended with 1\nbroken/);
});

test('nats-server comes back on the same port', async () => {
  await using scope = testScope();
  const nats = await startNats(scope);
  await nats.kill();
  await nats.start({ wipeStore: true });
  const [greeting] = await once(ownSocket(scope, connect(nats.port, '127.0.0.1')), 'data');
  expect(JSON.parse(String(greeting).slice('INFO '.length))).toMatchObject({
    auth_required: true,
    jetstream: true,
  });
});

test('heapAfterGc sees what is held, and not what was dropped', async () => {
  const held = [new Array(2_000_000).fill(0.5)];
  const whileHeld = await heapAfterGc();
  held.pop();
  expect(whileHeld - (await heapAfterGc())).toBeGreaterThan(10_000_000);
});

test.each([1, 2, 3])("Vitest's own timers are not counted by the leak check (%i)", () => {
  discountProgressTimer();
  expect(process.getActiveResourcesInfo()).not.toContain('Timeout');
});
