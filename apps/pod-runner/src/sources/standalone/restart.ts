import type { restart } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import type { Reconciler } from '../../admission/reconciler.js';
import { keyOf } from '../../admission/wanted.js';
import { isRetired, STOP_REASON } from '../../run/phase.js';
import type { Run } from '../../run/run.js';
import type { App } from './app/index.js';
import { asWanted } from './feed.js';
import { whyNoStart } from './preflight.js';

type Request = ReturnType<typeof restart.request.parse>;
type Named = ReturnType<typeof restart.reply.parse>;

/** Restarts the one pod or workload that the request fits. */
export async function restartNamed(
  scope: Scope,
  reconciler: Reconciler,
  app: App | undefined,
  request: Request,
): Promise<Named> {
  const { nodeName } = reconciler.context.service.config;
  const runs = reconciler.runs.all.filter(({ record }) => !isRetired(record.phase));
  const candidates = [
    ...(app?.workloads ?? []).map((workload) => ({
      of: workload,
      begin: () => app?.restart(scope, workload, request.at),
    })),
    ...runs.map((run) => ({
      of: run.record.pod,
      begin: () => restartRun(scope, reconciler, run, request.at),
    })),
  ].filter(
    ({ of: { kind, metadata } }) =>
      (request.kind ?? kind) === kind &&
      (request.namespace ?? metadata.namespace) === metadata.namespace &&
      (metadata.name === request.name ||
        (kind === 'Pod' && metadata.name === `${request.name}-${nodeName}`)),
  );
  const names = new Set(
    candidates.map(
      ({ of }) => `${of.kind.toLowerCase()}/${of.metadata.name} -n ${of.metadata.namespace}`,
    ),
  );
  const chosen = candidates.at(-1);
  if (!chosen)
    throw new Error(
      `no ${request.kind ?? 'workload or pod'} named ${request.name} has been started: \`kubectl get all -A\` lists them`,
    );
  if (names.size > 1)
    throw new Error(`${request.name} may be ${[...names].join(' or ')}: give one of those`);
  await chosen.begin();
  const {
    kind,
    metadata: { namespace, name },
  } = chosen.of;
  return { kind, namespace, name };
}

/** One that runs keeps its emptyDirs and logs. One that has finished starts afresh. */
async function restartRun(
  scope: Scope,
  reconciler: Reconciler,
  run: Run,
  at: number,
): Promise<void> {
  if (run.record.startTime >= at && run.record.startTime <= scope.clock.now()) return;
  if (reconciler.sources.wanted.find((each) => keyOf(each) === keyOf(run.record))?.stop)
    throw new Error('the pod is kept only for its logs: restart its workload');
  const failure = await whyNoStart(scope, reconciler, asWanted(run.record.pod));
  if (failure)
    throw new Error(`the pod is left as it is, since it could not start again: ${failure.message}`);
  const { is } = run.record.phase;
  if (is === 'running') run.stop(run.state.stopFor(STOP_REASON.restarted));
  else if (is === 'stopped' || is === 'releasing') run.retire(STOP_REASON.restarted);
}
