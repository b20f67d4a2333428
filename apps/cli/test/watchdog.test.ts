import { readFileSync } from 'node:fs';
import { Scope, systemClock } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { spawnOwned } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { watchForFreeze } from '../src/agent/watchdog.js';

test.runIf(process.platform === 'linux').each([
  ['stopped', 'kill -STOP $$', 'T', 2],
  ['asleep', 'exec sleep 99', 'S', 5],
  ['starved or busy', 'while :; do :; done', 'R', 30],
])('a silent child that is %s has its own patience', async (_, script, state, beats) => {
  await using scope = testScope();
  const child = spawnOwned(scope, 'sh', ['-c', script]);
  await expect.poll(() => readFileSync(`/proc/${child.pid}/stat`, 'utf8')).toContain(`) ${state} `);
  let due;
  const clock = { ...systemClock, startTimer: (_, fire) => ((due = fire), () => undefined) };
  await using watching = Scope.root('watching', '', { clock });
  let frozen = false;
  const heard = watchForFreeze(watching, child.pid, () => (frozen = true));
  const pass = async (count) => {
    for (let beat = 0; beat < count; beat++) await Promise.resolve(due());
  };

  await pass(beats);
  heard();
  await pass(beats);
  expect(frozen).toBe(false);
  await pass(1);
  expect(frozen).toBe(true);
  await child.kill();
});

test.runIf(process.platform === 'linux')(
  'a child that is asked rests after its answer, until a signal stops it',
  async () => {
    await using scope = testScope();
    const child = spawnOwned(scope, 'sleep', ['99']);
    let timer;
    const startTimer = (delayMs, fire) => ((timer = { delayMs, fire }), () => undefined);
    await using watching = Scope.root('watching', '', { clock: { ...systemClock, startTimer } });
    const seen = { asked: 0, frozen: false };
    const heard = watchForFreeze(
      watching,
      child.pid,
      () => (seen.frozen = true),
      () => seen.asked++,
    );
    timer.fire();
    heard();
    expect(timer.delayMs).toBe(10_000);

    process.kill(child.pid, 'SIGSTOP');
    await expect.poll(() => timer.delayMs).toBe(0);
    timer.fire();
    timer.fire();
    expect(seen).toEqual({ asked: 3, frozen: false });
    timer.fire();
    expect(seen.frozen).toBe(true);
    await child.kill();
  },
);
