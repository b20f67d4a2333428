import { terminate, type TerminateRequest, terminationsSnapshot } from '@caulk/contracts';
import { allContainers } from '@caulk/pod-spec';
import { messageOf, type Scope, Wakeup } from '@caulk/scope';
import type { Observer } from './observer.js';
import type { Stop } from './phase.js';
import { podIPOf } from './probes.js';
import type { RunState } from './state.js';

const REQUEST_TIMEOUT_MS = 4_000;
const RETRY_MS = 500;
const STOP_AGAIN_MS = 100;

/** Repeats `terminate` until pod-killer says that the target has stopped. */
export async function terminateTarget(
  owner: Scope,
  state: RunState,
  target: TerminateRequest['target'],
  stopNow: () => Stop,
  onWait: (waitingFor: string[], deadline?: number) => void = () => undefined,
): Promise<void> {
  await using scope = owner.child('terminate', target.kind);
  const { bus } = state.context.service;
  const killerReturned = new Wakeup();
  bus.onReturn(scope, terminate.owner, killerReturned.notify);
  const containers = allContainers(state.record.pod).map(({ container, kind }) => ({
    name: container.name,
    sidecar: kind === 'sidecar',
    preStop: container.lifecycle?.preStop,
    ports: (container.ports ?? []).map(({ name, containerPort }) => ({ name, containerPort })),
  }));
  for (;;) {
    const stop = stopNow();
    const starting = target.kind === 'sandbox' ? state.starting : undefined;
    const request = {
      ...state.about,
      ...stop,
      target,
      containers,
      starting,
      podIP: podIPOf(state),
    };
    await using call = scope.child('attempt');
    // A deadline that has moved does not wait for the answer to the old one.
    call.task('deadline-watch', '', async (task) => {
      await state.until(task, () => stopNow() !== stop);
      call.end();
    });
    try {
      const options = { signal: call.signal, timeoutMs: REQUEST_TIMEOUT_MS };
      const { done, waitingFor, deadline } = await bus.request(terminate, request, options);
      if (done) return;
      onWait(waitingFor, deadline);
    } catch (error) {
      scope.throwIfAborted();
      if (call.aborted) continue;
      onWait([`pod-killer (${messageOf(error)})`]);
      await killerReturned.wait(scope, RETRY_MS);
    }
  }
}

/** A record that was lost, or that the disk left stale, does not tell of a stop that goes on. */
export async function isBeingStopped(scope: Scope, state: RunState, id: string): Promise<boolean> {
  if (state.spared === id) return false;
  const options = { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS };
  // A container must restart even while pod-killer is away.
  const known = await state.context.service.bus
    .fetch(terminationsSnapshot, options)
    .catch(() => scope.throwIfAborted());
  return known?.terminations.some(({ target }) => target.id === id) ?? false;
}

export async function stopSandboxes(
  scope: Scope,
  state: RunState,
  observer: Observer,
  ids: readonly string[],
  stopNow: () => Stop,
): Promise<void> {
  const onWait = (waitingFor: string[], deadline?: number): void => {
    state.killerDeadline = deadline;
    state.waitFor(waitingFor);
  };
  if (ids.some((id) => state.stopped.has(id))) await scope.sleep(STOP_AGAIN_MS);
  await Promise.all(
    ids.map(async (id) => {
      await terminateTarget(scope, state, { kind: 'sandbox', id }, stopNow, onWait);
      state.stopped.add(id);
    }),
  ).finally(() => (state.killerDeadline = undefined));
  observer.invalidate();
  await observer.relist(scope, (error) => state.waitFor([`the runtime (${messageOf(error)})`]));
}
