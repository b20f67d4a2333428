import { expect, test } from 'vitest';
import { simulate } from '../src/sim/simulate.js';

/** The even ones have a cluster. */
const SEEDS = [1, 2, 3, 4];

test.each(SEEDS)('seed %i keeps every invariant', async (seed) => {
  expect((await simulate(seed)).violation).toBeUndefined();
});

test.each([5, 6])('seed %i replays exactly, whatever has run in between', async (seed) => {
  const traceOf = async (seed) => (await simulate(seed, { verbose: true, roundMs: 20_000 })).trace;
  const first = await traceOf(seed);
  expect(await traceOf(seed + 1)).not.toEqual(first);
  expect(await traceOf(seed)).toEqual(first);
});

test('a broken invariant ends the run, and is the last line of its trace', async () => {
  const { violation, trace } = await simulate(1, {
    script: async ({ kernel }) => void kernel.files.put('/var/lib/kubelet/pods/stray/file', ''),
  });
  expect(violation).toMatchObject({ invariant: 'nothing-left' });
  expect(trace.at(-1)).toContain('new: /var/lib/kubelet/pods/stray/file');
});
