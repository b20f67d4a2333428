import { isDeepStrictEqual } from 'node:util';
import { allContainers, type Pod } from '@caulk/pod-spec';
import type { RunContext } from '../run/context.js';
import { membersOf } from '../run/members.js';
import type { Finished } from '../run/phase.js';
import { newRecord, resumedRecord, type RunRecord, SOURCE, type WantedPod } from '../run/record.js';
import type { Run } from '../run/run.js';
import type { Runs } from '../run/runs.js';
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
  found?: Partial<Pick<RunRecord, 'run' | 'firstRun' | 'adoptedSandboxes'>>,
): Run | undefined {
  const now = context.service.env.clock.now();
  const number = found?.run ?? context.store.nextNumber();
  const scheduled = wanted.source === SOURCE.api;
  const drained = runs.records.find(
    (each) => each.phase.is === 'suspended' && keyOf(each) === keyOf(wanted),
  );
  const record = drained
    ? resumedRecord(number, wanted, drained, now)
    : (scheduled ? scheduledRecord : newRecord)(number, wanted, now);
  const run = runs.begin({ ...record, ...found }, (drained ?? found) ? 'found' : 'new');
  if (run && scheduled) followPod(run, wanted);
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
  const images = allContainers(pod).map(({ container }) => container.image);
  for (const [index, { container, slot }] of membersOf(record).entries()) {
    if (container.image === images[index]) continue;
    // The new image is not made to wait for the failures of the old one.
    state.waits.clear(slot.name);
    state.updateSlot(slot.name, { backoffFrom: slot.current?.attempt ?? 0 });
  }
  if (!isDeepStrictEqual(unsupported, record.unsupported)) state.waits.clearAll();
  state.update({ pod, unsupported });
  const stop = stopOf(pod, state.context.service.env.clock.now());
  if (stop) run.stop(stop);
}
