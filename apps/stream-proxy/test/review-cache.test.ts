import { countByKind } from '@caulk/scope';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { expect, test, vi } from 'vitest';
import { ReviewCache } from '../src/access/review-cache.js';

function cacheWith(scope, options = {}) {
  const lifetimeMs = (answer) => (answer === 'no' ? 30_000 : 300_000);
  return new ReviewCache(scope, 'test', { maxAnswers: 3, maxPending: 2, lifetimeMs, ...options });
}

test('each answer is remembered for its own time, and then nothing is held', async () => {
  await using scope = testScope();
  const cache = cacheWith(scope);
  const leaks = checkLeaks(scope);
  const asked = [];
  const ask = (answer) => cache.ask(scope, answer, async () => (asked.push(answer), answer));
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  try {
    for (const waitMs of [29_000, 2_000, 300_000]) {
      expect([await ask('yes'), await ask('no')]).toEqual(['yes', 'no']);
      await vi.advanceTimersByTimeAsync(waitMs);
    }
  } finally {
    vi.useRealTimers();
  }
  expect(asked).toEqual(['yes', 'no', 'no']);
  expect(cache.size).toBe(0);
  await leaks.verify();
});

test('many different questions stay within the bound, and spare an answer in use', async () => {
  await using scope = testScope();
  const cache = cacheWith(scope);
  const review = vi.fn(async () => 'yes');
  for (let round = 0; round < 1_000; round++) {
    await cache.ask(scope, 'regular', review);
    await cache.ask(scope, `stranger ${round}`, async () => 'no');
  }
  expect(review).toHaveBeenCalledTimes(1);
  expect(cache.size).toBe(3);
  expect(countByKind(scope.census()).get('timer')).toBe(3);
});

test('callers share a review, which outlives the first of them, and too many are refused', async () => {
  await using scope = testScope();
  const cache = cacheWith(scope);
  const answers = [];
  const review = () => new Promise((resolve) => answers.push(resolve));
  const impatient = scope.child('caller');
  const first = cache.ask(impatient, 'a', review);
  const others = [cache.ask(scope, 'a', review), cache.ask(scope, 'b', review)];
  await expect(cache.ask(scope, 'c', review)).rejects.toMatchObject({ status: 429 });
  impatient.end();
  await expect(first).rejects.toThrow('closed');
  expect(answers).toHaveLength(2);
  for (const resolve of answers) resolve('yes');
  expect(await Promise.all(others)).toEqual(['yes', 'yes']);
});

test('a failure is not remembered', async () => {
  await using scope = testScope();
  const cache = cacheWith(scope);
  await expect(cache.ask(scope, 'a', () => Promise.reject(new Error('away')))).rejects.toThrow(
    'away',
  );
  expect(await cache.ask(scope, 'a', async () => 'yes')).toBe('yes');
});
