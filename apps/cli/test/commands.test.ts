import { heldForRun, heldForSocket } from '@caulk/contracts';
import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { drawTree } from '../src/commands/inspect.js';
import { matches } from '../src/events/filter.js';
import { findLeaks } from '../src/find-leaks.js';
import { createProgram } from '../src/program.js';
import { renderStatus } from '../src/status/render.js';

test('every command has help with an example', async () => {
  await using scope = testScope();
  const leaves = (command) =>
    command.commands.length > 0 ? command.commands.flatMap(leaves) : [command];
  const commands = leaves(await createProgram(scope));
  expect(commands.length).toBeGreaterThan(10);
  for (const command of commands) {
    let help = '';
    command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
    expect(help, command.name()).toMatch(/Examples:\n {2}.*caulk /);
  }
});

test('each kind of leak is named by its path, and what is rightly held is not', async () => {
  await using root = testScope();
  const service = root.child('service', 'x');
  service.child('stream', 'live', { heldFor: heldForRun(1) });
  service.child('stream', 'late', { heldFor: heldForRun(2) });
  service.child('plugin', 'live', { heldFor: heldForSocket('/a.sock') });
  service.child('plugin', 'late', { heldFor: heldForSocket('/b.sock') });
  const hung = service.child('call', '', { closeTimeoutMs: 1 });
  let letGo;
  hung.defer(() => new Promise((resolve) => (letGo = resolve)), 'socket');
  await expect(hung.close()).rejects.toThrow('did not end');
  const inspection = {
    pid: 7,
    census: service.census(),
    goneSockets: ['/b.sock'],
    unownedSockets: ['Unix'],
  };
  letGo();

  expect(findLeaks('pod-killer', inspection, new Set([1])).map(({ message }) => message)).toEqual([
    'service x > stream late is held for run 2, whose pod is gone',
    'service x > plugin late is held for the plugin at /b.sock, which is gone',
    'service x > call is still closing past its deadline, and waits for: socket',
    'pod-killer (process 7) has a socket that no scope owns: Unix',
  ]);
  expect(findLeaks('pod-killer', inspection, undefined).map(({ kind }) => kind)).not.toContain(
    'outlived-pod',
  );
  expect(drawTree(inspection.census).at(-1)).toMatch(/^└─ call {2}\(\d+s, STUCK, 1 socket\)$/);
});

test('the status puts trouble first, stays short, and tells unknown from empty', () => {
  const pods = [...Array(30).keys()].map((n) => ({
    namespace: 'default',
    name: `p${n}`,
    phase: 'Running',
    status: 'Running',
    detail: n === 29 ? 'Waiting: \x1b[2J' : '',
  }));
  const status = {
    node: 'n',
    services: [],
    plugins: null,
    devices: [],
    pods,
    terminations: [],
    streams: [],
    signals: [
      {
        signal: 'memory.available',
        available: 2 ** 26,
        threshold: 100 * 2 ** 20,
        margin: -36 * 2 ** 20,
        firstToGo: 'default/p1',
      },
    ],
    problems: [],
  };
  const lines = renderStatus(status, 0);
  expect(lines[3]).toBe('default/p29   Running   Waiting: \\u001b[2J');
  expect(lines).toContain('… and 18 more pods: see `caulk pods`');
  expect(lines).toContainEqual(
    expect.stringMatching(/^memory.available +64Mi +100Mi +-36Mi +default\/p1$/),
  );
  expect(lines.at(-1)).toBe('Not known, as a service is not ready: plugins.');
});

test.each([
  [{ pod: 'web' }, true],
  [{ pod: 'shop/web-node' }, true],
  [{ pod: 'default/web' }, false],
  [{ pod: 'we' }, false],
  [{ plugin: 'a.io/x' }, true],
  [{ plugin: 'a.io/y', pod: 'web' }, false],
])('the event filter %j gives %s', (filter, expected) => {
  const payload = {
    pod: { namespace: 'shop', name: 'web-node' },
    devices: [{ resource: 'a.io/x' }],
  };
  expect(matches({ payload }, filter, 'node')).toBe(expected);
});
