import { normal, type Said } from '@caulk/contracts';
import { apiTime } from '@caulk/pod-spec';
import type { Job } from '@caulk/pod-spec/objects';
import type { JobRecord } from '../state.js';
import { jobLabels, jobPod, jobUid, newJob, runJob } from './job-run.js';
import { revisionOf } from './make.js';
import type { Plan, Scene } from './scene.js';

/** An edit of its template, or a restart, runs it again. Any other edit applies to the run that it has. */
export function planJob({ metadata: { name, namespace }, spec }: Job, scene: Scene): Plan {
  const { now, record } = scene;
  const revision = revisionOf(spec.template, record, spec.completionMode);
  const [last] = record.jobs ?? [];
  let before = last?.revision === revision ? { ...last, spec } : newJob(name, revision, spec, now);
  const isBusy = scene.pods.some(
    ({ revision: own, stop, end }) => own !== revision && !stop && !end,
  );
  const hasBegun = scene.pods.some((each) => each.hasBegun);
  if (
    last &&
    last.revision !== revision &&
    isBusy &&
    hasBegun &&
    !scene.couldStart(jobPod(before, namespace, { number: 0 }, scene))
  )
    before = last;
  const isLeaving = scene.isLeaving || (isBusy && before.revision === revision);
  const { job, pods, dueAt } = runJob(before, namespace, { ...scene, isLeaving });
  return {
    pods,
    dueAt,
    record: { ...record, jobs: [job] },
    status: {},
    trouble: troubleOf(job, namespace),
    events: completionOf(before, job),
  };
}

export function troubleOf({ name, end }: JobRecord, namespace: string): Plan['trouble'] {
  if (!end || end.reason === 'Completed') return undefined;
  return {
    reason: end.reason,
    message: `the job has failed: see \`kubectl logs -n ${namespace} job/${name}\``,
  };
}

export function completionOf(before: JobRecord, { name, end }: JobRecord): Said[] {
  return !before.end && end?.reason === 'Completed'
    ? [normal(end.reason, `Job ${name} completed`)]
    : [];
}

/** A Job's spec and status, as kubectl reads them. */
export function jobView(job: JobRecord, namespace: string): { spec: object; status: object } {
  const { spec, end, startedAt } = job;
  const { metadata } = spec.template;
  const condition = (type: string, at: number, reason?: string): object[] => [
    { type, status: 'True', reason, lastProbeTime: apiTime(at), lastTransitionTime: apiTime(at) },
  ];
  const isComplete = end?.reason === 'Completed';
  const ending =
    end && (isComplete ? condition('Complete', end.at) : condition('Failed', end.at, end.reason));
  return {
    spec: {
      ...spec,
      selector: { matchLabels: { 'batch.kubernetes.io/controller-uid': jobUid(job, namespace) } },
      template: {
        ...spec.template,
        metadata: { ...metadata, labels: { ...metadata.labels, ...jobLabels(job, namespace) } },
      },
    },
    status: {
      active: job.active.length,
      succeeded: job.succeeded,
      failed: job.failed,
      completedIndexes: job.completedIndexes.toSorted((a, b) => a - b).join() || undefined,
      startTime: startedAt === undefined ? undefined : apiTime(startedAt),
      completionTime: isComplete ? apiTime(end.at) : undefined,
      conditions: ending ?? (spec.suspend ? condition('Suspended', job.createdAt) : undefined),
    },
  };
}
