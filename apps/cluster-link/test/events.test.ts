import { testScope } from '@caulk/scope/testing';
import { Registry } from 'prom-client';
import { expect, test } from 'vitest';
import { EventRecorder } from '../src/events/recorder.js';

test('with the API server stalled, repeats merge and the queue keeps the newest thousand', async () => {
  await using scope = testScope();
  const metrics = new Registry();
  const api = { retry: (owner) => owner.sleep(Infinity) };
  const recorder = new EventRecorder({ scope, metrics, api }, { named: () => undefined });
  const record = (message) => recorder.record({ type: 'Warning', reason: 'BackOff', message });
  for (let repeat = 0; repeat < 5_000; repeat++) record('the same');
  expect(await metrics.metrics()).toMatch(/^caulk_api_events_dropped_total 0$/m);
  for (let index = 0; index < 5_000; index++) record(`number ${index}`);
  expect(await metrics.metrics()).toMatch(/^caulk_api_events_queued (999|1000)$/m);
  expect(await metrics.metrics()).toMatch(/^caulk_api_events_dropped_total 400[01]$/m);
});
