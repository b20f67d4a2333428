import { expect, test } from 'vitest';
import { ProbeSchedule } from '../../src/run/probe-schedule.js';

/** The seconds at which a probe is made in its first 100, as text. Those that count have a star. */
function tries(probe, eager, upAt) {
  const schedule = new ProbeSchedule(probe, 0, eager);
  const made = [];
  for (let at = schedule.dueAt; at <= 100_000; at = schedule.dueAt) {
    made.push(`${at / 1000}${schedule.note(at, at >= upAt * 1000) ? '*' : ''}`);
  }
  return made.join(' ');
}

test('an app that is up in 0.5 s is found at 0.75 s, and then probed once a period', () => {
  expect(tries({ periodSeconds: 30 }, true, 0.5)).toBe('0 0.25 0.75* 30.75* 60.75* 90.75*');
});

test('failures count only at the end of each period, however often it tries', () => {
  const probe = { periodSeconds: 30, initialDelaySeconds: 5 };
  expect(tries(probe, true, Infinity)).toBe('5 5.25 5.75 6.75 8.75 12.75 20.75 35* 65* 95*');
  expect(tries(probe, false, Infinity)).toBe('35* 65* 95*');
});
