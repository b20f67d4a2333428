import type { Logind } from '@caulk/node/logind';
import { priorityOf } from '@caulk/pod-spec';
import { messageOf, NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import { graceSecondsOf, STOP_REASON } from '../run/phase.js';
import type { Run } from '../run/run.js';
import type { Reconciler } from './reconciler.js';
import {
  fittedInto,
  groupOf,
  type ShutdownGroup,
  shutdownGroups,
  totalMsOf,
} from './shutdown-plan.js';

const RECONNECT = { firstDelayMs: 500, maxDelayMs: 30_000 };
const LOOK_MS = 50;
const SIGNAL_MS = 500;

/** Delays a shutdown through logind, for as long as the settings give pods to stop. */
export function delayShutdown(reconciler: Reconciler): void {
  const { service } = reconciler.context;
  const { env, config, log } = service;
  const wanted = shutdownGroups(config);
  if (wanted.length === 0) return;
  let problem: string | undefined;
  const report = (now: string | undefined): void => {
    if (now && now !== problem) log.warn(now);
    problem = now;
  };
  service.addProblems(service.scope, () => (problem ? [problem] : []));

  const fit = async (logind: Logind): Promise<ShutdownGroup[]> => {
    const wantedMs = totalMsOf(wanted);
    let cause = 'another file in /etc/systemd/logind.conf.d sets InhibitDelayMaxSec';
    if ((await logind.delayMs()) < wantedMs)
      await logind.raiseDelay(wantedMs).catch((error: unknown) => (cause = messageOf(error)));
    const allowedMs = await logind.delayMs();
    report(
      allowedMs < wantedMs
        ? `logind delays a shutdown by ${allowedMs / 1000} s, not ${wantedMs / 1000} s (${cause}), so pods get less time: raise InhibitDelayMaxSec`
        : undefined,
    );
    return fittedInto(wanted, allowedMs);
  };

  const follow = async (scope: Scope): Promise<never> => {
    const logind = new (await import('@caulk/node/logind')).Logind(scope, env, config.hostRoot);
    const changed = new Wakeup();
    const until = async (owner: Scope, shuttingDown: boolean): Promise<void> => {
      while (logind.shuttingDown !== shuttingDown) await changed.wait(owner, NO_DEADLINE);
    };
    await logind.open(changed.notify);
    const groups = await fit(logind);
    for (;;) {
      reconciler.setHalt('shutdown', logind.shuttingDown);
      const lock = scope.child('shutdown-lock');
      // logind gives no lock once a shutdown has begun.
      if (!logind.shuttingDown) await logind.inhibit(lock);
      await until(lock, true).catch((cause: unknown) => {
        scope.throwIfAborted();
        throw new Error('systemd-inhibit has ended', { cause });
      });
      log.info('the node is shutting down');
      reconciler.setHalt('shutdown', true);
      const stopping = scope.task('shutdown', '', async (task) => {
        await stopGroups(task, reconciler, groups);
        lock.end();
      });
      await until(scope, false);
      log.info('the shutdown was called off');
      await Promise.all([stopping.close(), lock.close()]);
    }
  };
  const onFailure = (error: unknown): void =>
    report(
      `a shutdown would not wait for the pods, as logind gives no lock (${messageOf(error)}): start logind, or set shutdownGracePeriod to 0. Still trying`,
    );
  service.scope.task('logind', '', (task) => retry(task, { ...RECONNECT, onFailure }, follow));
}

/** Each group has until its pods have stopped and their volumes are down, or its time is up. */
async function stopGroups(
  scope: Scope,
  { runs }: Reconciler,
  groups: ShutdownGroup[],
): Promise<void> {
  const { clock } = scope;
  for (const group of groups) {
    const left = (): Run[] =>
      runs.all.filter(
        ({ record: { pod, phase } }) =>
          groupOf(groups, priorityOf(pod)) === group &&
          !['stopped', 'suspended'].includes(phase.is),
      );
    const endsAt = clock.monotonic() + group.graceMs;
    for (const run of left()) {
      const graceSeconds = Math.min(graceSecondsOf(run.record.pod), group.graceMs / 1000);
      const deadline = clock.now() + Math.floor(graceSeconds * 1000);
      run.stop({ reason: STOP_REASON.drained, deadline, graceSeconds, afterHookMs: 0 });
    }
    // A group with no time still has its signals sent before the lock goes.
    const leastUntil = clock.monotonic() + SIGNAL_MS;
    while (left().length > 0 && clock.monotonic() < Math.max(endsAt, leastUntil))
      await scope.sleep(LOOK_MS);
  }
}
