import { podWarning } from '@caulk/contracts';
import { isScheduled } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { announce } from '../pod/events.js';
import { Rejection } from '../pod/waiting.js';
import { collectGarbage } from './garbage.js';
import type { Observer } from './observer.js';
import { nextStep, type Step, usableSandbox } from './plan.js';
import { runPostStart } from './post-start.js';
import { graceSecondsOf, stopFrom } from './record.js';
import type { Starter } from './starter.js';
import type { RunState } from './state.js';
import { stopSandboxes } from './stopping.js';

const GARBAGE_RETRY_MS = 5_000;

/** Takes one step after another towards the spec. Resolves when the pod has run to its end. */
export async function drive(
  scope: Scope,
  state: RunState,
  observer: Observer,
  starter: Starter,
): Promise<void> {
  const longestBackoffMs = state.context.service.config.maxContainerRestartPeriodMs;
  for (;;) {
    scope.throwIfAborted();
    const { record, view, stopped, holds } = state;
    if (usableSandbox(record.pod, view)) holds.clearPod();
    const situation = { record, view, stopped, podHold: holds.pod, holds: holds.containers };
    const step = nextStep({ ...situation, longestBackoffMs }, scope.clock.now());
    if (step.do === 'complete' || record.rejection) return;
    if (step.do === 'wait') {
      await idle(scope, state, observer, step.until);
    } else {
      await take(scope, state, observer, starter, step);
    }
  }
}

async function take(
  owner: Scope,
  state: RunState,
  observer: Observer,
  starter: Starter,
  step: Exclude<Step, { do: 'complete' | 'wait' }>,
): Promise<void> {
  await using scope = owner.child('step', step.do);
  if (step.do === 'stopSandboxes') {
    const stop = stopFrom(scope.clock.now(), 'SandboxChanged', graceSecondsOf(state.record.pod));
    await stopSandboxes(scope, state, step.ids, () => stop);
  } else if (step.do === 'createSandbox') {
    const hold = state.holds.beginTry(undefined, 'FailedCreatePodSandBox');
    await starter.createSandbox(scope, step.attempt).catch((error: unknown) => {
      if (scope.aborted) return;
      if (error instanceof Rejection && isScheduled(state.record.pod)) reject(state, error);
      else hold(error);
    });
  } else if (step.do === 'runPostStart') {
    await runPostStart(scope, state, step.member.container, step.id);
  } else {
    const { name, current } = step.member.slot;
    const hold = state.holds.beginTry(name, 'CreateContainerError');
    try {
      // It ends with a look of its own.
      await starter.startContainer(scope, step.member, step.sandbox);
      return;
    } catch (error) {
      if (!scope.aborted) hold(error);
      // A start that failed inside the container is an exit, and has that backoff instead.
      if (state.slot(name)?.current?.id !== current?.id) state.holds.clearContainer(name);
    }
  }
  // Even a call that failed may have changed something.
  await observer.insist(scope);
}

function reject(state: RunState, { reason, message }: Rejection): void {
  const rejection = { reason, message: `Pod was rejected: ${message}` };
  state.update({ rejection });
  announce(state.context.service, podWarning, { pod: state.about.pod, ...rejection }, 'warn');
}

async function idle(
  scope: Scope,
  state: RunState,
  observer: Observer,
  until: number,
): Promise<void> {
  const { record, view } = state;
  let waitMs = until - scope.clock.now();
  try {
    if (await collectGarbage(scope, state)) {
      await observer.insist(scope);
      return;
    }
  } catch (error) {
    scope.throwIfAborted();
    state.context.service.log.debug(state.about, `a dead container stays: ${messageOf(error)}`);
    waitMs = Math.min(waitMs, GARBAGE_RETRY_MS);
  }
  if (state.record === record && state.view === view) await state.nextChange(scope, waitMs);
}
