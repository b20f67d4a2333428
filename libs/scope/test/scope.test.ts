import { EventEmitter, getEventListeners } from 'node:events';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { countByKind, messageOf, retry, Scope, TimeoutError, Wakeup } from '../src/index.js';
import { testScope } from '../src/testing.js';

const never = () => new Promise<never>(() => {});

afterEach(() => vi.useRealTimers());

describe('closing', () => {
  test('releases newest first, one after another, with children in their place', async () => {
    const order = [];
    const scope = testScope();
    scope.defer(() => order.push('first'));
    scope.child('middle').defer(async () => {
      await new Promise(setImmediate);
      order.push('child');
    });
    scope.use({ [Symbol.dispose]: () => void order.push('last') });
    await Promise.all([scope.close(), scope.close()]);
    await scope.close();
    expect(order).toEqual(['last', 'child', 'first']);
  });

  test('aborts the whole subtree before the first clean-up', async () => {
    const scope = testScope();
    const { signal } = scope.child('a').child('b');
    let seen;
    scope.defer(() => (seen = signal.reason));
    const reason = new Error('why');
    await scope.close(reason);
    expect(seen).toBe(reason);
  });

  test('runs every clean-up when some throw, and reports them all', async () => {
    const scope = testScope();
    const last = vi.fn();
    scope.defer(last);
    scope.child('inner').defer(() => Promise.reject(new Error('rejected')));
    scope.defer(() => {
      throw new Error('thrown');
    });
    const error = await scope.close().catch((failure) => failure);
    expect(error).toBeInstanceOf(AggregateError);
    expect(messageOf(error)).toBe('thrown; rejected');
    expect(last).toHaveBeenCalledOnce();
  });

  test('is bounded in time, and a hung scope stays in the census until it ends', async () => {
    await using root = testScope();
    const scope = root.child('plugin', 'gpu', { closeTimeoutMs: 20 });
    const earlier = vi.fn();
    let unhang;
    scope.defer(earlier);
    scope.defer(() => new Promise((resolve) => (unhang = resolve)), 'stream');
    await expect(scope.close()).rejects.toThrow(
      'test > plugin gpu: stream did not end within 20 ms',
    );
    expect(earlier).toHaveBeenCalledOnce();
    expect(root.census().children).toMatchObject([{ state: 'stuck', holds: { stream: 1 } }]);
    unhang();
    await expect.poll(() => root.census().children).toEqual([]);
  });

  test('a clean-up that fails after the deadline is still reported', async () => {
    const onError = vi.fn();
    const scope = testScope('', { closeTimeoutMs: 5, onError });
    let fail;
    scope.defer(() => new Promise((_, reject) => (fail = reject)));
    await expect(scope.close()).rejects.toThrow(TimeoutError);
    fail(new Error('late'));
    await expect.poll(() => onError.mock.calls[0]?.[0].message).toBe('late');
  });

  test('what is added to a closed scope is released at once', async () => {
    const scope = testScope();
    await scope.close();
    const [release, work, fire] = [vi.fn(), vi.fn(), vi.fn()];
    const emitter = new EventEmitter();
    scope.defer(release);
    scope.on(emitter, 'data', fire);
    scope.task('late', '', work);
    scope.after(0, fire);
    expect(release).toHaveBeenCalledOnce();
    expect(scope.child('late').signal.aborted).toBe(true);
    expect(emitter.listenerCount('data')).toBe(0);
    await expect(scope.sleep(60_000)).rejects.toThrow('test has closed');
    expect(work).not.toHaveBeenCalled();
    expect(fire).not.toHaveBeenCalled();
  });

  test('`await using` closes on an error path, and the child leaves its parent', async () => {
    await using root = testScope();
    const release = vi.fn();
    const halfMade = async () => {
      await using scope = root.child('dial');
      scope.defer(release);
      throw new Error('the next step failed');
    };
    await expect(halfMade()).rejects.toThrow('the next step failed');
    expect(release).toHaveBeenCalledOnce();
    expect(root.census().children).toEqual([]);
  });

  test('endWith follows a signal, and leaves no listener on it', async () => {
    await using root = testScope();
    const controller = new AbortController();
    await root.child('done').endWith(controller.signal).close();
    expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
    const scope = root.child('call').endWith(controller.signal);
    controller.abort('enough');
    expect(scope.reason).toBe('enough');
    expect(root.child('late').endWith(controller.signal).aborted).toBe(true);
    expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
  });
});

describe('tasks', () => {
  test('a close aborts a task and waits for it, and the abort is no error', async () => {
    const onError = vi.fn();
    const scope = testScope('', { onError });
    let finished = false;
    scope.task('loop', '', async (task) => {
      try {
        await task.sleep(60_000);
      } finally {
        await new Promise(setImmediate);
        finished = true;
      }
    });
    await scope.close();
    expect(finished).toBe(true);
    expect(onError).not.toHaveBeenCalled();
  });

  test('a failed task is reported, and releases what it held', async () => {
    const [onError, release] = [vi.fn(), vi.fn()];
    await using scope = testScope('', { onError });
    scope.task('job', 'one', async (task) => {
      task.defer(release);
      throw new Error('broke');
    });
    await expect.poll(() => scope.census().children).toEqual([]);
    expect(onError.mock.calls.map(([error, at]) => [error.message, at.path])).toEqual([
      ['broke', 'test > job one'],
    ]);
    expect(release).toHaveBeenCalledOnce();
  });

  test('a task that ignores its abort is named', async () => {
    const scope = Scope.root('app', '', { closeTimeoutMs: 10, onError: () => {} });
    scope.task('job', 'deaf', never);
    await expect(scope.close()).rejects.toThrow(/job deaf/);
  });
});

describe('timers and waits', () => {
  test('a timer leaves the census when it fires or is cancelled', async () => {
    await using scope = testScope();
    const cancel = scope.after(60_000, () => {});
    const slept = scope.sleep(1);
    expect(countByKind(scope.census()).get('timer')).toBe(2);
    cancel();
    await slept;
    expect(scope.census().holds).toEqual({});
  });

  test('a delay past 2^31 ms does not fire early', async () => {
    vi.useFakeTimers();
    await using scope = testScope();
    const fire = vi.fn();
    scope.after(2 ** 31 + 1_000, fire);
    await vi.advanceTimersByTimeAsync(2 ** 31);
    expect(fire).not.toHaveBeenCalled();
    await vi.advanceTimersByTimeAsync(1_000);
    expect(fire).toHaveBeenCalledOnce();
  });

  test('every never overlaps itself, and outlasts a failure', async () => {
    vi.useFakeTimers();
    const onError = vi.fn();
    await using scope = testScope('', { onError });
    const starts = [];
    const begun = Date.now();
    const stop = scope.every(10, async () => {
      starts.push(Date.now() - begun);
      await scope.sleep(25);
      throw new Error('tick failed');
    });
    await vi.advanceTimersByTimeAsync(90);
    stop();
    await vi.advanceTimersByTimeAsync(200);
    expect(starts).toEqual([10, 45, 80]);
    expect(onError).toHaveBeenCalledTimes(3);
  });

  test('wait gives up at its deadline, and keeps no timer after an answer', async () => {
    await using scope = testScope();
    await expect(scope.wait(never(), 5, 'the plugin')).rejects.toThrow(
      'gave up waiting for the plugin after 5 ms',
    );
    expect(await scope.wait(Promise.resolve(7), 60_000)).toBe(7);
    expect(scope.census().holds).toEqual({});
  });

  test('notices collapse into one wake-up, and none is lost', async () => {
    await using scope = testScope();
    const wakeup = new Wakeup();
    wakeup.notify();
    wakeup.notify();
    expect(await wakeup.wait(scope, 60_000)).toBe(true);
    expect(await wakeup.wait(scope, 1)).toBe(false);
    const waiting = wakeup.wait(scope, 60_000);
    wakeup.notify();
    expect(await waiting).toBe(true);
  });

  test('a wait for a notice with no time limit holds no timer', async () => {
    await using scope = testScope();
    const wakeup = new Wakeup();
    const waiting = wakeup.wait(scope, Infinity);
    expect(scope.census().holds).toEqual({});
    wakeup.notify();
    expect(await waiting).toBe(true);
  });

  test('retry backs off, starts anew at a notice, and cleans up after each attempt', async () => {
    await using scope = testScope();
    const wakeup = new Wakeup();
    const delays = [];
    let open = 0;
    const onFailure = (_error, delayMs) => delays.push(delayMs) === 4 && wakeup.notify();
    const options = { firstDelayMs: 1, maxDelayMs: 4, wakeup, onFailure };
    const result = await retry(scope, options, async (attempt) => {
      open++;
      attempt.defer(() => open--);
      if (delays.length < 5) throw new Error('not yet');
      return open;
    });
    expect({ result, open, delays }).toEqual({ result: 1, open: 0, delays: [1, 2, 4, 4, 1] });
  });
});
