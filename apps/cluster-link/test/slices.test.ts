import { testScope } from '@caulk/scope/testing';
import { expect, onTestFinished, test, vi } from 'vitest';
import { cleanUpSlices } from '../src/claims/slices.js';

test("a driver's slices go after 30 s without a connection, unless it is back by then", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  await using scope = testScope();
  const deleted = [];
  let onSockets;
  let failures = 0;
  cleanUpSlices({
    scope,
    config: { nodeName: 'n' },
    log: { info() {}, warn() {} },
    addProblems() {},
    bus: { follow: (_scope, _snapshot, listener) => (onSockets = listener) },
    api: {
      retry: async () => ({ items: ['a.io', 'gone.io'].map((driver) => ({ spec: { driver } })) }),
      async delete(_scope, path) {
        if (failures-- > 0) throw new Error('the server is away');
        deleted.push(decodeURIComponent(path).split('fieldSelector=')[1]);
      },
    },
  });
  const after = async (ms, connected) => {
    const plugin = { type: 'DRAPlugin', name: 'a.io' };
    onSockets({ sockets: [{ plugin, state: 'registered', connected }] });
    await vi.advanceTimersByTimeAsync(ms);
    return deleted.splice(0);
  };

  expect(await after(1_000, false)).toEqual([]);
  expect(await after(60_000, true)).toEqual(['spec.nodeName=n,spec.driver=gone.io']);
  expect(await after(29_000, false)).toEqual([]);
  expect(await after(0, true)).toEqual([]);
  expect(await after(29_000, false)).toEqual([]);
  failures = 1;
  expect(await after(2_500, false)).toEqual(['spec.nodeName=n,spec.driver=a.io']);
  expect(await after(600_000, false)).toEqual([]);

  // A channel that comes and goes within one turn.
  await after(0, true);
  void after(0, false);
  void after(0, true);
  expect(await after(31_000, false)).toHaveLength(1);
  expect(scope.census().children[0].children).toEqual([]);
});
