import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { drainFile, interruptedDrain } from '../../src/admission/drain.js';
import { RECORD_FORMAT } from '../../src/run/record.js';
import { RunStore } from '../../src/run/store.js';

function stateDir(scope) {
  const directory = tempDir(scope);
  cpSync(join(import.meta.dirname, '../fixtures/runs-v1'), directory, { recursive: true });
  return directory;
}

async function open(directory) {
  const store = new RunStore(realEnv, directory);
  const damage = [];
  return { store, damage, records: await store.open((error) => damage.push(error)) };
}

test('version 1 opens, and a number is never given out again once its record is gone', async () => {
  await using scope = testScope();
  const directory = stateDir(scope);
  const { store, records } = await open(directory);
  expect(records).toMatchObject([
    {
      run: 7,
      phase: {
        is: 'stopping',
        then: 'remove',
        stop: { reason: 'Removed', deadline: 1700000030000 },
      },
      slots: [{ ready: true }],
    },
  ]);
  await store.fileOf(7).remove();
  const again = await open(directory);
  expect([again.records, again.store.nextNumber()]).toEqual([[], 8]);
  expect(again.store.highest).toBe(7);
});

test('version 2 opens, and is what version 1 comes to', async () => {
  await using scope = testScope();
  const directory = stateDir(scope);
  const { records } = await open(directory);
  cpSync(join(import.meta.dirname, '../fixtures/runs-v2'), directory, { recursive: true });
  const again = await open(directory);
  expect([again.records, again.store.nextNumber()]).toEqual([records, 10]);
});

test.each([
  [{ stop: undefined }, { is: 'running' }],
  [{}, { is: 'stopping', then: 'stay' }],
  [{ outcome: 'Succeeded' }, { is: 'releasing', outcome: 'Succeeded' }],
  [
    { outcome: 'Failed', retired: true },
    { is: 'removing', outcome: 'Failed' },
  ],
  [{ outcome: 'Failed', reason: 'NodeShutdown' }, { is: 'suspended' }],
  [{ outcome: 'Failed', reason: 'NodeShutdown', source: 'api' }, { is: 'releasing' }],
  [{ outcome: 'Failed', rejection: { reason: 'r', message: 'm' } }, { rejection: { reason: 'r' } }],
])('the flags %j of version 1 become a phase', ({ reason = 'Completed', ...flags }, phase) => {
  const { data } = JSON.parse(
    readFileSync(join(import.meta.dirname, '../fixtures/runs-v1/run-7.json')),
  );
  const stored = { ...data, retired: false, stop: { ...data.stop, reason }, ...flags };
  expect(RECORD_FORMAT.parse(stored, 1).phase).toMatchObject(phase);
});

test.each(['run-7.json', 'highest-run.json'])(
  'with %s damaged, numbers still rise',
  async (name) => {
    await using scope = testScope();
    const directory = stateDir(scope);
    writeFileSync(join(directory, name), '');
    expect((await open(directory)).damage).toHaveLength(1);
    expect((await open(directory)).store.nextNumber()).toBeGreaterThan(7);
  },
);

test('a drain from an earlier boot is over', async () => {
  await using scope = testScope();
  const directory = stateDir(scope);
  expect(await drainFile({ env: realEnv, stateDir: directory }).read()).toMatchObject({
    criticalMs: 10_000,
  });
  expect(await interruptedDrain({ env: realEnv, stateDir: directory })).toBeUndefined();
  expect(existsSync(join(directory, 'drain.json'))).toBe(false);
});
