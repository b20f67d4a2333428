import { describe, expect, test } from 'vitest';
import { garbageOf, nextStep } from '../../src/run/plan.js';
import { podStatus, timedConditions } from '../../src/run/pod-status.js';
import { remember, restartDelayMs } from '../../src/run/restarts.js';
import { box, exited, recordOf, running, sidecar } from './records.js';

const UP = { id: 's', attempt: 0, ready: true, ips: ['10.0.0.2'] };
const DOWN = { ...UP, ready: false };
const NEW = { ...UP, id: 's2', attempt: 1 };
const INIT = { initContainers: [box('init'), sidecar('side')] };
const done = { current: exited(0) };
const up = { current: running(), started: true, ready: true };

function decide(record, sandboxes = [UP], more = {}) {
  const situation = {
    record,
    view: { sandboxes, containers: [] },
    stopped: new Set(),
    holds: new Map(),
  };
  const step = nextStep({ ...situation, longestBackoffMs: 300_000, ...more }, 3_000);
  return [step.do, step.member?.slot.name ?? step.until ?? step.attempt ?? step.ids]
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
      'complete',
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
      'complete',
    ],
    [
      'a clean exit after a failed probe',
      { restartPolicy: 'OnFailure' },
      { app: { ...done, kill: { restart: true } } },
      [UP],
      'startContainer app',
    ],
    ['backoff', {}, { app: { current: exited(1, { attempt: 2 }) } }, [UP], 'wait 22000'],
    ['a dead sandbox', {}, { app: up }, [DOWN], 'stopSandboxes s'],
    ['a sandbox with no address', {}, {}, [{ ...UP, ips: [] }], 'stopSandboxes s'],
    ['the host needs none', { hostNetwork: true }, {}, [{ ...UP, ips: [] }], 'startContainer app'],
    ['two ready sandboxes', {}, {}, [NEW, UP], 'stopSandboxes s2,s'],
    ['a dead sandbox under Never', { restartPolicy: 'Never' }, { app: up }, [DOWN], 'complete'],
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

  test('a container that waits for its image does not hold up the next', () => {
    const record = recordOf({ containers: [box('constructor'), box('b')] });
    expect(decide(record, [UP], { holds: new Map([['constructor', { retryAt: 9_000 }]]) })).toBe(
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
    podStatus(record, { holds: new Map(), nodeIPs: [], longestBackoffMs: 300_000 });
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
