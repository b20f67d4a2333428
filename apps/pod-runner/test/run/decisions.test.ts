import { describe, expect, test } from 'vitest';
import { plan } from '../../src/run/plan.js';
import { podStatus, timedConditions } from '../../src/run/pod-status.js';
import { remember, rememberSandbox, restartDelayMs } from '../../src/run/restarts.js';
import { garbageOf } from '../../src/run/view.js';
import { box, exited, recordOf, running, sidecar } from './records.js';

const UP = { id: 's', attempt: 0, ready: true, ips: ['10.0.0.2'] };
const DOWN = { ...UP, ready: false };
const NEW = { ...UP, id: 's2', attempt: 1 };
const INIT = { initContainers: [box('init'), sidecar('side')] };
const done = { current: exited(0) };
const up = { current: running(), started: true, ready: true };

function decide(record, sandboxes = [UP], more = {}) {
  const observed = {
    view: { sandboxes, containers: [] },
    stopped: new Set(),
    waits: new Map(),
    isCurrent: true,
  };
  const step = plan(record, { ...observed, longestBackoffMs: 300_000, ...more }, 3_000);
  return [
    step.do,
    step.member?.slot.name ??
      step.until ??
      step.attempt ??
      step.ids ??
      step.reason ??
      step.delayMs ??
      step.phase?.is,
  ]
    .join(' ')
    .trim();
}

describe('the next step', () => {
  test.each([
    ['a new pod', {}, {}, [], 'createSandbox 0'],
    ['init first', INIT, {}, [UP], 'startContainer init'],
    ['init running', INIT, { init: { current: running() } }, [UP], 'wait Infinity'],
    ['init failed', INIT, { init: { current: exited(1) } }, [UP], 'startContainer init'],
    [
      'init failed for good',
      { ...INIT, restartPolicy: 'Never' },
      { init: { current: exited(1) } },
      [UP],
      'stop Completed',
    ],
    [
      'a sidecar not started',
      INIT,
      { init: done, side: { current: running() } },
      [UP],
      'wait Infinity',
    ],
    ['a sidecar started', INIT, { init: done, side: up }, [UP], 'startContainer app'],
    [
      'a sidecar exits under Never',
      { ...INIT, restartPolicy: 'Never' },
      { init: done, side: done, app: up },
      [UP],
      'startContainer side',
    ],
    [
      'an app exits while its sidecar restarts',
      INIT,
      { init: done, side: { current: running() }, app: done },
      [UP],
      'startContainer app',
    ],
    [
      'the apps are done',
      { ...INIT, restartPolicy: 'OnFailure' },
      { init: done, side: up, app: done },
      [UP],
      'stop Completed',
    ],
    [
      'a clean exit after a failed probe',
      { restartPolicy: 'OnFailure' },
      { app: { ...done, kill: { restart: true } } },
      [UP],
      'startContainer app',
    ],
    ['backoff', {}, { app: { current: exited(1, { attempt: 2 }) } }, [UP], 'wait 22000'],
    ['a dead sandbox', {}, { app: up }, [DOWN], 'replaceSandboxes s'],
    ['a sandbox with no address', {}, {}, [{ ...UP, ips: [] }], 'replaceSandboxes s'],
    ['the host needs none', { hostNetwork: true }, {}, [{ ...UP, ips: [] }], 'startContainer app'],
    ['two ready sandboxes', {}, {}, [NEW, UP], 'replaceSandboxes s2,s'],
    [
      'a dead sandbox under Never',
      { restartPolicy: 'Never' },
      { app: up },
      [DOWN],
      'stop Completed',
    ],
    [
      'a new sandbox',
      INIT,
      { init: done, side: done, app: done },
      [NEW, DOWN],
      'startContainer init',
    ],
  ])('%s', (_, spec, slots, sandboxes, expected) => {
    expect(decide(recordOf(spec, slots), sandboxes)).toBe(expected);
  });

  test('a sandbox that has been taken down gets a successor', () => {
    expect(decide(recordOf({}), [DOWN], { stopped: new Set(['s']) })).toBe('createSandbox 1');
  });

  test('a sandbox that keeps dying is made again after 0, 1, 2 … 60 s, and anew once one lasts', () => {
    let sandbox;
    const delays = [0, 1, 2, 3, 4, 5, 6, 7, 8, 700, 701].map((second, attempt) => {
      const createdAt = second * 1000;
      sandbox = rememberSandbox(sandbox, { ...DOWN, id: `s${attempt}`, createdAt });
      const observed = { view: { sandboxes: [], containers: [] }, isCurrent: true };
      return (plan(recordOf({}, {}, { sandbox }), observed, createdAt).delayMs ?? 0) / 1000;
    });
    expect(delays).toEqual([0, 1, 2, 4, 8, 16, 32, 60, 60, 0, 1]);
  });

  const stopping = (reason, then = 'stay') => ({ is: 'stopping', stop: { reason }, then });
  test.each([
    [
      'a stop does not wait for a start',
      stopping('Removed'),
      [UP],
      { busy: true },
      'stopSandboxes s',
    ],
    ['but it does not finish before it', stopping('Removed'), [], { busy: true }, 'wait Infinity'],
    ['nor before a last look', stopping('Removed'), [], { isCurrent: false }, 'observe'],
    ['a finished pod is released', stopping('Completed'), [], {}, 'finish releasing'],
    ['a drained one keeps all', stopping('NodeShutdown'), [], {}, 'finish suspended'],
    ['unless it is removed', stopping('NodeShutdown', 'remove'), [], {}, 'finish removing'],
  ])('%s', (_, phase, sandboxes, observed, expected) => {
    expect(decide(recordOf({}, {}, { phase }), sandboxes, observed)).toBe(expected);
  });

  test('an active deadline ends a wait, and a start that is under way', () => {
    const within = (activeDeadlineSeconds) => recordOf({ activeDeadlineSeconds }, { app: up });
    expect(decide(within(5))).toBe('wait 5000');
    expect(decide(within(3), [UP], { busy: true })).toBe('stop DeadlineExceeded');
  });

  test('a container that waits for its image does not hold up the next', () => {
    const record = recordOf({ containers: [box('constructor'), box('b')] });
    expect(decide(record, [UP], { waits: new Map([['constructor', { due: false }]]) })).toBe(
      'startContainer b',
    );
  });
});

test('backoff goes 0, 10, 20 … 300 s, and ten minutes of running start it anew', () => {
  let [slot] = recordOf({}).slots;
  const delays = [1, 1, 1, 1, 1, 1, 1, 1, 600, 1, 1].map((seconds, attempt) => {
    const instance = exited(1, { id: `c${attempt}`, attempt, finishedAt: 1_000 + seconds * 1000 });
    slot = remember(slot, 'app', [instance], 0);
    return restartDelayMs('app', slot, 300_000) / 1000;
  });
  expect(delays).toEqual([0, 10, 20, 40, 80, 160, 300, 300, 0, 10, 20]);
});

test('a running container that vanishes is terminated with 137, and keeps its count', () => {
  const [slot] = recordOf({}, { app: { ...up, current: running({ attempt: 4 }) } }).slots;
  expect(remember(slot, 'app', [exited(1, { id: 'older', attempt: 3 })], 5_000)).toMatchObject({
    ready: false,
    current: { attempt: 4, state: 'exited', exitCode: 137, reason: 'ContainerStatusUnknown' },
  });
});

test('the newest dead container of each name stays, and with it its sandbox', () => {
  const containers = [
    ['a3', 's3', 'unstarted'],
    ['a2', 's2', 'exited'],
    ['a1', 's1', 'exited'],
    ['b1', 's3', 'running'],
  ].map(([id, sandboxId, state]) => ({ id, name: id[0], sandboxId, state }));
  const sandboxes = ['s3', 's2', 's1'].map((id) => ({ id, ready: id === 's3' }));
  expect(garbageOf({ sandboxes, containers })).toMatchObject({
    containers: [{ id: 'a3' }, { id: 'a1' }],
    sandboxes: ['s1'],
  });
});

describe('status', () => {
  const statusOf = (record) =>
    podStatus(record, { waits: new Map(), nodeIPs: [], longestBackoffMs: 300_000 });
  const condition = (record, type) =>
    statusOf(record).conditions.find((each) => each.type === type);

  test('an unready sidecar and an unmet gate each keep a pod from being ready', () => {
    const spec = { ...INIT, readinessGates: [{ conditionType: 'example.com/gate' }] };
    const unready = recordOf(spec, { init: done, side: { ...up, ready: false }, app: up });
    expect(condition(unready, 'Ready').message).toBe('containers with unready status: [side]');
    const gated = recordOf(spec, { init: done, side: up, app: up });
    expect(condition(gated, 'ContainersReady').status).toBe('True');
    expect(condition(gated, 'Ready')).toMatchObject({
      status: 'False',
      reason: 'ReadinessGatesNotReady',
    });
    expect(statusOf(gated).initContainerStatuses[0]).toMatchObject({ ready: true, started: false });
  });

  test("a condition's time moves only when it flips", () => {
    const conditions = timedConditions(recordOf({}), 1);
    const moved = timedConditions(recordOf({}, { app: up }, { conditions }), 2).filter(
      ({ since }) => since === 2,
    );
    expect(moved.map(({ type }) => type)).toEqual(['Ready', 'ContainersReady']);
  });

  test("a long backoff is in Go's notation", () => {
    const record = recordOf({}, { app: { current: exited(1, { attempt: 4 }) } });
    expect(statusOf(record).containerStatuses[0].state.waiting.message).toMatch(/^back-off 1m20s /);
  });
});
