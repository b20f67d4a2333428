import { Scope } from '@caulk/scope';
import { expect, test } from 'vitest';
import { Prober } from '../../src/run/probes.js';

test('a readiness probe updates its run only when the verdict is news', async () => {
  const due = [];
  const clock = {
    now: () => 0,
    monotonic: () => 0,
    startTimer: (_, fire) => (due.push(fire), () => undefined),
  };
  await using scope = Scope.root('test', '', { clock });
  const slot = { started: true, ready: false };
  const updates = [];
  const state = {
    record: { pod: { spec: {} } },
    context: {
      runtime: { call: () => Promise.resolve({ exitCode: 0 }) },
      service: { config: { featureGates: {} } },
    },
    slot: () => slot,
    updateSlot: (_, patch) => updates.push({ ...Object.assign(slot, patch) }.ready),
  };
  const container = { name: 'main', readinessProbe: { exec: { command: ['true'] } } };
  let probes = 0;
  await new Prober(state, container, { id: 'c', startedAt: 0 }, () => probes++).start(scope);
  const probeOnce = async () => {
    const before = probes;
    due.pop()();
    await expect.poll(() => probes).toBe(before + 1);
  };

  await probeOnce();
  await probeOnce();
  expect(updates).toEqual([true]);
  slot.ready = false;
  await probeOnce();
  expect(updates).toEqual([true, true]);
});
