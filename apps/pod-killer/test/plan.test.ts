import { cpSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { clamped, deadlineOf, isLate, killTime, stopOrder, tightened } from '../src/plan.js';
import { keyOf, readRecords } from '../src/record.js';

const limits = { deadline: 30_000, graceSeconds: 30, afterHookMs: 2_000 };

test.each([
  ['no hook', limits, 0, false, 30_000],
  ['a hook that ends early', limits, 10_000, true, 30_000],
  ['a hook that ends just in time', limits, 29_500, true, 31_500],
  ['a hook that hangs, or an app that keeps its sidecar waiting', limits, 30_000, true, 32_000],
  ['a hook that was found cut off long after', limits, 90_000, true, 92_000],
  ['a grace period of 1 s', { ...limits, deadline: 1_000, graceSeconds: 1 }, 0, false, 1_000],
  ["a drain's firm deadline", { ...limits, afterHookMs: 0 }, 30_000, true, 30_500],
])('SIGKILL is due with %s', (_, given, signalledAt, waited, due) => {
  expect(killTime(given, signalledAt, waited)).toBe(due);
});

test('a pod that is told late has its grace period from then, but not in a drain', () => {
  expect([500, 25_000].map((now) => isLate(limits, now))).toEqual([false, true]);
  expect(deadlineOf(limits, 25_000)).toBe(55_000);
  expect(deadlineOf({ ...limits, afterHookMs: 0 }, 25_000)).toBe(30_000);
  expect(deadlineOf(tightened(limits, { ...limits, graceSeconds: 2 }), 40_000)).toBe(42_000);
});

test('in any order of repeats, the earliest deadline holds', () => {
  const property = fc.property(fc.array(fc.nat(60_000)), (deadlines) => {
    const held = deadlines.reduce(
      (now, deadline) => tightened(now, { ...limits, deadline }) ?? now,
      limits,
    );
    expect(held.deadline).toBe(Math.min(limits.deadline, ...deadlines));
  });
  fc.assert(property, { seed: 1 });
});

test('a clock that was set back leaves no more than the grace period', () => {
  expect(clamped({ deadline: 9_000_000, graceSeconds: 30 }, 1_000).deadline).toBe(31_000);
  expect(clamped({ deadline: 5_000, graceSeconds: 30 }, 1_000).deadline).toBe(5_000);
});

test('a sidecar waits for all that started after it', () => {
  const specs = ['s1', 'init', 's2', 'app'].map((name) => ({
    name,
    sidecar: name.startsWith('s'),
  }));
  const running = ['s1', 's2', 'app', 'unlisted'].map((name) => ({ name }));
  const order = stopOrder(specs, running).map(({ container, after }) => [
    container.name,
    after.map(({ name }) => name).join(),
  ]);
  expect(order).toEqual([
    ['app', ''],
    ['unlisted', ''],
    ['s2', 'app,unlisted'],
    ['s1', 'app,unlisted,s2'],
  ]);
});

test('a version 1 record opens, and a damaged one is set aside', async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  cpSync(join(import.meta.dirname, 'fixtures/v1'), directory, { recursive: true });
  writeFileSync(join(directory, 'container-1.json'), '{');
  const damage = [];
  const service = { env: realEnv, stateDir: directory };
  expect(await readRecords(service, (error) => damage.push(error))).toMatchObject([
    {
      request: { run: 7, deadline: 1_700_000_030_000 },
      hooks: { c0ffee: { endedAt: 1_700_000_005_000 } },
    },
  ]);
  expect(damage).toHaveLength(1);
  expect(readdirSync(directory)).not.toContain('container-1.json');
});

test("a target's ID cannot lead out of the state directory", () => {
  expect(keyOf({ kind: 'sandbox', id: '../../x' })).not.toContain('/');
});
