import { type Container, isScheduled } from '@caulk/pod-spec';
import { NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';
import { containerHash } from '../cri/labels.js';
import { awaitingPostStart, type Member, membersOf } from './members.js';
import type { Observer } from './observer.js';
import type { CountProbe } from './probe-metrics.js';
import { Prober } from './probes.js';
import type { Instance } from './record.js';
import type { RunState } from './state.js';
import { terminateTarget } from './stopping.js';
import { isLive } from './view.js';

/** Gives each live container a task that probes it, and that has it stopped when it must go. */
export async function runContainerWorkers(
  scope: Scope,
  state: RunState,
  observer: Observer,
): Promise<never> {
  const workers = new ScopedMap<string, undefined>();
  const countProbe = state.context.probeMetrics.counterFor(scope, state.pod);
  const keyOf = ({ id, state }: Instance): string => `${id} ${state}`;
  for (;;) {
    const live = new Map<string, [Member, Instance]>();
    for (const member of membersOf(state.record)) {
      const { current } = member.slot;
      if (current && isLive(current)) live.set(keyOf(current), [member, current]);
    }
    for (const key of workers.keys()) if (!live.has(key)) workers.ownerOf(key)?.end();
    for (const [key, [member, instance]] of live) {
      if (workers.has(key)) continue;
      scope.task('container', member.slot.name, async (task) => {
        workers.set(task, key, undefined);
        await watchOver(task, state, observer, member, instance, countProbe);
        await task.sleep(NO_DEADLINE);
      });
    }
    const { slots } = state.record;
    await state.until(scope, () => state.record.slots !== slots);
  }
}

async function watchOver(
  scope: Scope,
  state: RunState,
  observer: Observer,
  { container, kind }: Member,
  instance: Instance,
  countProbe: CountProbe,
): Promise<void> {
  const { name } = container;
  const { id } = instance;
  await state.until(scope, () => awaitingPostStart(state.record)?.slot.name !== name);
  if (instance.state === 'running' && kind === 'ephemeral') return;
  if (instance.state === 'running') {
    reportLostSignal(state, container, instance);
    if (isScheduled(state.record.pod)) {
      scope.task('image-watch', '', (task) => replaceOnNewImage(task, state, name, instance));
    }
    await new Prober(state, container, instance, countProbe).start(scope);
  } else if (!state.slot(name)?.kill) {
    const stop = state.stopFor('ContainerStateUnknown');
    state.updateSlot(name, { ready: false, kill: { ...stop, restart: true } });
  }
  await state.until(scope, () => state.slot(name)?.kill);
  const kill = state.slot(name)?.kill;
  if (!kill) return;
  await state.file.trySave(scope, kill.graceSeconds);
  await terminateTarget(scope, state, { kind: 'container', id }, () => kill);
  await observer.relist(scope);
}

/** A runtime that cannot be given a stop signal drops the field, and says nothing. */
function reportLostSignal(
  state: RunState,
  { name, lifecycle }: Container,
  { stopSignal }: Instance,
): void {
  if (!lifecycle?.stopSignal || stopSignal !== undefined) return;
  state.fallShort(
    'StopSignalNotSupported',
    `container ${name} will get its image's stop signal, not ${lifecycle.stopSignal}, as the runtime does not support lifecycle.stopSignal: set STOPSIGNAL in the image`,
  );
}

async function replaceOnNewImage(
  scope: Scope,
  state: RunState,
  name: string,
  { hash }: Instance,
): Promise<void> {
  for (;;) {
    const { pod } = state.record;
    const member = membersOf(state.record).find(({ slot }) => slot.name === name);
    if (!member || hash === undefined) return;
    if (containerHash(member.container) !== hash) break;
    await state.until(scope, () => state.record.pod !== pod);
  }
  if (state.record.phase.is !== 'running' || state.slot(name)?.kill) return;
  const stop = state.stopFor('ImageChanged');
  state.updateSlot(name, { kill: { ...stop, restart: true } });
}
