import type { Pod } from '@caulk/pod-spec';
import { type JobSpec, type Labels, uidOfObject } from '@caulk/pod-spec/objects';
import { backoffMs } from '@caulk/scope';
import { STOP_REASON } from '../../../../run/phase.js';
import type { JobRecord } from '../state.js';
import { suffixOf } from './make.js';
import { type Kept, nextOf, type Owned, type Scene } from './scene.js';

const BACKOFF = { firstDelayMs: 10_000, maxDelayMs: 360_000 };
/** Of each Job, for their logs. */
const FINISHED_PODS_KEPT = 10;
const INDEX_KEY = 'batch.kubernetes.io/job-completion-index';

type Attempt = JobRecord['active'][number];

export function newJob(name: string, revision: string, spec: JobSpec, now: number): JobRecord {
  return {
    name,
    revision,
    spec,
    createdAt: now,
    made: 0,
    active: [],
    succeeded: 0,
    failed: 0,
    completedIndexes: [],
  };
}

export function jobUid({ name }: JobRecord, namespace: string): string {
  return uidOfObject({ kind: 'Job', metadata: { name, namespace } });
}

export function jobLabels(job: JobRecord, namespace: string): Labels {
  const uid = jobUid(job, namespace);
  return {
    'batch.kubernetes.io/controller-uid': uid,
    'batch.kubernetes.io/job-name': job.name,
    'controller-uid': uid,
    'job-name': job.name,
  };
}

export function expiryOf({ end, spec }: JobRecord): number {
  return (end?.at ?? Infinity) + (spec.ttlSecondsAfterFinished ?? Infinity) * 1000;
}

function nameOf({ name, revision }: JobRecord, { number, index }: Attempt): string {
  return `${name}-${index === undefined ? '' : `${index}-`}${suffixOf(revision, number)}`;
}

export function jobPod(job: JobRecord, namespace: string, attempt: Attempt, { make }: Scene): Pod {
  const { name, revision } = job;
  const owner = { kind: 'Job', name, uid: jobUid(job, namespace) };
  const recipe = {
    name: nameOf(job, attempt),
    revision,
    owner,
    template: job.spec.template,
    labels: jobLabels(job, namespace),
  };
  if (attempt.index === undefined) return make(recipe);
  const index = String(attempt.index);
  const { metadata, spec } = structuredClone(job.spec.template);
  for (const container of [...(spec.initContainers ?? []), ...spec.containers])
    container.env = [{ name: 'JOB_COMPLETION_INDEX', value: index }, ...(container.env ?? [])];
  const template = {
    metadata: { ...metadata, annotations: { ...metadata.annotations, [INDEX_KEY]: index } },
    spec: { hostname: `${name}-${index}`, ...spec },
  };
  return make({ ...recipe, template, labels: { ...recipe.labels, [INDEX_KEY]: index } });
}

/** Counts the pods that have ended. Each leaves `active` as it is counted, so it counts once. */
function tally(job: JobRecord, podOf: (attempt: Attempt) => Owned | undefined): JobRecord {
  const next = { ...job, active: [] as Attempt[] };
  for (const attempt of job.active) {
    const end = podOf(attempt)?.end;
    if (!end) {
      next.active.push(attempt);
    } else if (end.succeeded) {
      next.succeeded++;
      next.setback = undefined;
      if (attempt.index !== undefined)
        next.completedIndexes = [...next.completedIndexes, attempt.index];
    } else {
      next.failed++;
      next.setback = { count: (next.setback?.count ?? 0) + 1, at: end.at };
    }
  }
  return next;
}

/** Ends the Job, or gives it the pods that it should have now. */
function advance(
  job: JobRecord,
  failuresInPlace: number,
  { now, isLeaving }: Scene,
): [JobRecord, dueAt: number] {
  const { spec, active, succeeded, setback } = job;
  const { completions, parallelism } = spec;
  const startedAt = job.startedAt ?? now;
  const deadline = startedAt + (spec.activeDeadlineSeconds ?? Infinity) * 1000;
  const ended = (reason: NonNullable<JobRecord['end']>['reason']): [JobRecord, number] => [
    {
      ...job,
      startedAt,
      active: [],
      failed: job.failed + (reason === 'Completed' ? 0 : active.length),
      end: { at: now, reason },
    },
    Infinity,
  ];
  if (completions === undefined ? succeeded > 0 && active.length === 0 : succeeded >= completions)
    return ended('Completed');
  if (job.failed + failuresInPlace > spec.backoffLimit) return ended('BackoffLimitExceeded');
  if (spec.suspend) return [{ ...job, active: [], startedAt: undefined }, Infinity];
  if (now >= deadline) return ended('DeadlineExceeded');

  const left =
    completions === undefined
      ? succeeded > 0
        ? active.length
        : Infinity
      : completions - succeeded;
  const wanted = Math.min(parallelism, left);
  const next = { ...job, startedAt, active: active.slice(0, wanted) };
  const retryAt =
    setback && setback.at <= now ? setback.at + backoffMs(BACKOFF, setback.count) : now;
  const taken = new Set([...job.completedIndexes, ...next.active.map(({ index }) => index)]);
  // Work that is being replaced must not overlap with its successor.
  for (let index = 0; next.active.length < wanted && now >= retryAt && !isLeaving; index++) {
    if (!taken.has(index))
      next.active.push({
        number: next.made++,
        ...(spec.completionMode === 'Indexed' && { index }),
      });
  }
  return [next, nextOf([retryAt, deadline], now)];
}

/** One step of a Job's run. */
export function runJob(
  before: JobRecord,
  namespace: string,
  scene: Scene,
): { job: JobRecord; pods: Kept[]; dueAt: number } {
  const own = scene.pods.filter(({ revision }) => revision === before.revision);
  const podOf = (attempt: Attempt): Owned | undefined =>
    own.find(({ pod }) => pod.metadata.name === nameOf(before, attempt));
  const counted = tally(before, podOf);
  const retriesInPlace = before.spec.template.spec.restartPolicy === 'OnFailure';
  const failures = retriesInPlace
    ? counted.active.reduce((sum, each) => sum + (podOf(each)?.failures ?? 0), 0)
    : 0;
  const [job, dueAt] = before.end ? [before, Infinity] : advance(counted, failures, scene);

  const active = job.active.map((attempt) => ({
    pod: podOf(attempt)?.pod ?? jobPod(job, namespace, attempt, scene),
  }));
  const isOver = ({ pod, hasRun }: Owned): boolean =>
    hasRun && !active.some((each) => each.pod === pod);
  const over = scene.now < expiryOf(job) ? own.filter(isOver).slice(-FINISHED_PODS_KEPT) : [];
  const stop = job.end?.reason ?? STOP_REASON.removed;
  return {
    job,
    pods: [...over.map(({ pod }) => ({ pod, stop })), ...active],
    dueAt: nextOf([dueAt, expiryOf(job)], scene.now),
  };
}
