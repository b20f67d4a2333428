import { isDeepStrictEqual } from 'node:util';
import { everyContainer, type Pod } from '@caulk/pod-spec';
import { warnAbout } from '../pod/events.js';
import type { RunContext } from '../run/context.js';
import { membersOf } from '../run/members.js';
import { type Finished, PREEMPTED, STOP_REASON } from '../run/phase.js';
import {
  newRecord,
  resumedRecord,
  type RunRecord,
  slotsOf,
  SOURCE,
  type WantedPod,
} from '../run/record.js';
import { afterAllocation } from '../run/resize-plan.js';
import type { Run } from '../run/run.js';
import type { Runs } from '../run/runs.js';
import { type ResizeRefusal, splitResize } from './resize.js';
import { scheduledRecord, stopOf } from './scheduled.js';
import { keyOf } from './wanted.js';

/** What admission works on. */
export interface Admission {
  context: RunContext;
  runs: Runs;
}

/** Gives a wanted pod its run. `found` is what the run has in the runtime already. */
export function beginRun(
  { context, runs }: Admission,
  wanted: WantedPod,
  found?: Partial<Pick<RunRecord, 'run' | 'firstRun' | 'adoptedSandboxes' | 'startTime'>>,
): Run | undefined {
  const now = context.service.env.clock.now();
  const number = found?.run ?? context.store.nextNumber();
  const scheduled = wanted.source === SOURCE.api;
  const suspended = runs.records.find(
    (each) => each.phase.is === 'suspended' && keyOf(each) === keyOf(wanted),
  );
  let record = scheduled
    ? scheduledRecord(number, wanted, now, !!found)
    : newRecord(number, wanted, now);
  if (suspended) record = resumedRecord(number, wanted, suspended, now);
  const run = runs.begin({ ...record, ...found }, (suspended ?? found) ? 'found' : 'new');
  if (run && scheduled) followPod(run, wanted);
  if (wanted.ignored?.length) run?.state.fallShort('Unsupported', wanted.ignored.join('; '));
  return run;
}

/** A scheduled pod that will never start gets a finished run, which shows why. */
export function forgoRun(
  { context, runs }: Admission,
  wanted: WantedPod,
  ending: Omit<Finished, 'is'>,
): void {
  const now = context.service.env.clock.now();
  runs.begin(scheduledRecord(context.store.nextNumber(), wanted, now), 'new')?.forgo(ending);
}

/** Stops and removes a pod that is known only from the runtime. */
export function retireFound(
  { context, runs }: Admission,
  { pod, reason, origin }: { pod: Pod; reason: string; origin: string },
  found: Pick<RunRecord, 'run'> & Partial<RunRecord>,
): void {
  const wanted = { pod, source: SOURCE.runtime, origin, revision: '' };
  const record = newRecord(found.run, wanted, context.service.env.clock.now());
  runs.begin({ ...record, ...found }, 'found')?.retire(reason);
}

/** Brings a run up to date with its pod on the API server, and with what Caulk can give it. */
export function followPod(run: Run, { pod, unsupported }: WantedPod): void {
  const { state, record } = run;
  const now = state.context.service.env.clock.now();
  const images = new Map(
    everyContainer(pod).map(({ container }) => [container.name, container.image]),
  );
  for (const { container, slot } of membersOf(record)) {
    if (container.image === images.get(slot.name)) continue;
    // The new image is not made to wait for the failures of the old one.
    state.waits.clear(slot.name);
    state.updateSlot(slot.name, { backoffFrom: slot.current?.attempt ?? 0 });
  }
  if (!isDeepStrictEqual(unsupported, record.unsupported)) state.waits.clearAll();
  state.update({
    ...splitResize(record, pod, now),
    slots: slotsOf(pod, state.record.slots),
    unsupported,
  });
  const stop = stopOf(pod, now);
  if (stop) run.stop(stop);
}

/** Applies the verdict on a run's resize. */
export function settleResize({ state, record }: Run, refusal: ResizeRefusal): void {
  const { desired } = record;
  if (!desired) return;
  if (refusal && refusal.reason !== desired.refusal?.reason)
    warnAbout(state.context.service, record.pod, `Resize${refusal.reason}`, refusal.message);
  state.update(
    refusal ? { desired: { ...desired, refusal } } : afterAllocation(record, desired.resources),
  );
}

/** Stops a run for a critical pod, with its own grace period. */
export function preempt(run: Run): void {
  const { state } = run;
  warnAbout(state.context.service, state.pod, STOP_REASON.preempted, PREEMPTED);
  run.stop(state.stopFor(STOP_REASON.preempted));
}
