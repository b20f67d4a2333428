import { expect, test } from 'vitest';
import { actionsOf, judge } from '../src/execs/match.js';

const sh = (script) => ['sh', '-c', script];
const SLEEP = ['sleep', '100'];

test.each([
  ['ours', 'the same command line', SLEEP, [], SLEEP],
  ['ours', 'a shell that became its last command', sh('cd /; sleep 100'), [], SLEEP],
  ['ours', 'a script under its interpreter', ['job.sh', 'x'], [], ['/bin/sh', '/bin/job.sh', 'x']],
  ['ours', 'beside a probe that differs', SLEEP, [['sleep', '10']], SLEEP],
  ['ambiguous', 'the command of a probe', SLEEP, [SLEEP], SLEEP],
  ['ambiguous', "what a probe's shell may become", SLEEP, [sh('true && sleep 100')], SLEEP],
  ['ambiguous', 'what a probe with a variable may become', SLEEP, [sh('sleep $PERIOD')], SLEEP],
  ['other', 'plainly a probe', SLEEP, [['sleep', '10']], ['sleep', '10']],
  ['unknown', 'a part of a word', SLEEP, [], ['sleep', '10']],
  ['unknown', 'a process that has not become the command yet', SLEEP, [], ['runc', 'init']],
  ['unknown', 'no command line', SLEEP, [], []],
])('%s: %s', (verdict, _name, command, actions, commandLine) => {
  const plain = { stdin: false, tty: false };
  expect(judge({ command, actions, ...plain }, { commandLine, ...plain })).toBe(verdict);
});

test('stdin tells an exec from a probe with the same command', () => {
  const wanted = { command: SLEEP, actions: [SLEEP], stdin: true, tty: false };
  expect(judge(wanted, { commandLine: SLEEP, stdin: true, tty: false })).toBe('ours');
  expect(judge(wanted, { commandLine: SLEEP, stdin: false, tty: false })).toBe('other');
});

test('every exec probe and hook counts as an action', () => {
  const runs = (word) => ({ exec: { command: [word] } });
  const container = {
    livenessProbe: runs('a'),
    readinessProbe: runs('b'),
    startupProbe: runs('c'),
    lifecycle: { postStart: runs('d'), preStop: runs('e') },
  };
  expect(actionsOf(container).join('')).toBe('abcde');
});
