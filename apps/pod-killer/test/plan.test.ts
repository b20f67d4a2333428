import { cpSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { clamped, killTime, stopOrder, tightened } from '../src/plan.js';
import { keyOf, readRecords } from '../src/record.js';

const limits = { deadline: 30_000, afterHookMs: 2_000 };

test.each([
  ['no hook', undefined, 30_000],
  ['a hook that ends early', { beganAt: 0, endedAt: 10_000 }, 30_000],
  ['a hook that ends just in time', { beganAt: 0, endedAt: 29_500 }, 31_500],
  ['a hook that hangs', { beganAt: 0 }, 32_000],
  ['a hook that was found cut off long after', { beganAt: 0, endedAt: 90_000 }, 32_000],
])('SIGKILL is due with %s', (_, hook, due) => {
  expect(killTime(limits, hook)).toBe(due);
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
  expect(await readRecords(directory, (error) => damage.push(error))).toMatchObject([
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
