import { expect, test } from 'vitest';
import { claim } from '../src/execs/claim.js';
import { areLookalikes } from '../src/execs/match.js';

const PLAIN = { stdin: false, tty: false };
const words = (line) => (line.startsWith('sh -c ') ? ['sh', '-c', line.slice(6)] : line.split(' '));
const exec = (line, more = {}) => ({ command: words(line), actions: [], ...PLAIN, ...more });
const seen = (line, seenAt = 0) => ({ sighting: { commandLine: words(line), ...PLAIN }, seenAt });

test.for([
  [true, 'sleep 1', 'sleep 1'],
  [true, 'sh -c echo a; exec sleep 1', 'sh -c echo b; sleep 1'],
  [true, 'env A=1 sleep 1', 'sleep 1'],
  [false, 'sleep 1', 'sleep 10'],
  [false, 'sh -c cat >/a', 'sh -c cat >/b'],
  [false, 'sh -c echo up; sleep 1', 'sh -c echo up; sleep 2'],
])('%s: "%s" and "%s" take turns', ([expected, a, b]) => {
  expect([areLookalikes(exec(a), exec(b)), areLookalikes(exec(b), exec(a))]).toEqual([
    expected,
    expected,
  ]);
  expect(areLookalikes(exec(a), exec(b, { stdin: true }))).toBe(false);
});

test('an exec takes the one process that fits it and no rival', () => {
  const [own, other] = [seen('sleep 1'), seen('sleep 2')];
  expect(claim(exec('sleep 1'), [other, own], [exec('sleep 2')], 0)).toBe(own);
  expect(claim(exec('sleep 1'), [own], [exec('sh -c sleep 1; true')], 9_000)).toBe('wait');
  expect(claim(exec('sleep 1'), [own, seen('sleep 1')], [], 0)).toBe('unsure');
  expect(claim(exec('sleep 1', { actions: [['sleep', '1']] }), [own], [], 0)).toBe('unsure');
});

test('a process that fits nothing is taken only when nothing else could have started it', () => {
  const became = seen('java -jar app.jar');
  expect(claim(exec('start.sh'), [became], [], 999)).toBe('wait');
  expect(claim(exec('start.sh'), [became], [], 1_000)).toBe(became);
  expect(claim(exec('start.sh'), [became, seen('top')], [], 1_000)).toBe('wait');
  expect(claim(exec('start.sh'), [became], [exec('other.sh')], 1_000)).toBe('wait');
  expect(claim(exec('start.sh', { actions: [['probe.sh']] }), [became], [], 1_000)).toBe('wait');
});
