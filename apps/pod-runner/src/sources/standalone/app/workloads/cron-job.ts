import { normal, type Said, warning } from '@caulk/contracts';
import { apiTime } from '@caulk/pod-spec';
import { type CronJob, parseSchedule, type Schedule } from '@caulk/pod-spec/objects';
import type { JobRecord, ObjectRecord } from '../state.js';
import { completionOf, troubleOf } from './job.js';
import { expiryOf, jobUid, newJob, runJob } from './job-run.js';
import { revisionOf } from './make.js';
import { nextOf, type Plan, type Scene } from './scene.js';

/** With `concurrencyPolicy: Allow`, so that runs which hang do not pile up. */
const MAX_ACTIVE_JOBS = 10;
const MINUTE_MS = 60_000;
/** Further ahead than this, the last run was by a clock that was wrong, or this clock is. */
const WRONG_CLOCK_MS = 24 * 3_600_000;

type Timetable = NonNullable<ObjectRecord['schedule']>;

const schedules = new WeakMap<CronJob, Schedule>();

function scheduleOf(cronJob: CronJob): Schedule {
  const schedule =
    schedules.get(cronJob) ?? parseSchedule(cronJob.spec.schedule, cronJob.spec.timeZone);
  schedules.set(cronJob, schedule);
  return schedule;
}

/** The latest time that has come and has had no run. Any before it are passed over. */
function dueTime(schedule: Schedule, { settledUntil }: Timetable, now: number): number | undefined {
  const since = settledUntil > now + WRONG_CLOCK_MS ? now - MINUTE_MS : settledUntil;
  return schedule.after(since) <= now ? schedule.upTo(now) : undefined;
}

/** The newest of each outcome, up to the limits. */
function withinHistory({ spec }: CronJob, jobs: JobRecord[], now: number): JobRecord[] {
  const newest = (succeeded: boolean, limit: number): JobRecord[] =>
    jobs
      .filter(({ end }) => end && (end.reason === 'Completed') === succeeded)
      .toReversed()
      .slice(0, limit);
  const kept = [
    ...newest(true, spec.successfulJobsHistoryLimit),
    ...newest(false, spec.failedJobsHistoryLimit),
  ];
  return jobs.filter((job) => !job.end || (kept.includes(job) && now < expiryOf(job)));
}

export function planCronJob(cronJob: CronJob, scene: Scene): Plan {
  const {
    metadata: { name, namespace },
    spec,
  } = cronJob;
  const { now, record } = scene;
  const schedule = scheduleOf(cronJob);
  const text = `${spec.schedule} ${spec.timeZone ?? ''}`;
  // A new schedule owes nothing for the past.
  const timetable = {
    settledUntil: now,
    ...record.schedule,
    ...(record.schedule?.text !== text && { settledUntil: now }),
    text,
  };
  const events: Said[] = [];
  let runs = (record.jobs ?? []).map((before) => {
    const run = runJob(before, namespace, scene);
    events.push(...completionOf(before, run.job));
    if (!before.end && run.job.end?.reason === 'Completed') timetable.lastSuccessAt = now;
    return run;
  });

  /** False if the policy keeps it back for now. */
  const begin = (jobName: string): boolean => {
    const active = runs.filter(({ job }) => !job.end);
    const { concurrencyPolicy: policy, jobTemplate } = spec;
    if (runs.some(({ job }) => job.name === jobName)) return true;
    if (policy !== 'Replace' && active.length >= (policy === 'Forbid' ? 1 : MAX_ACTIVE_JOBS))
      return false;
    const replaces = policy === 'Replace' && active.length > 0;
    if (replaces) runs = runs.filter((run) => !active.includes(run));
    const revision = revisionOf(jobTemplate.spec.template, {}, jobName);
    const job = {
      ...newJob(jobName, revision, jobTemplate.spec, now),
      metadata: jobTemplate.metadata,
    };
    runs.push(runJob(job, namespace, { ...scene, isLeaving: scene.isLeaving || replaces }));
    events.push(normal('SuccessfulCreate', `Created job ${jobName}`));
    return true;
  };

  const { restartedAt } = record;
  if (
    restartedAt !== undefined &&
    restartedAt !== timetable.lastRestartAt &&
    begin(`${name}-${Math.floor(restartedAt / 1000)}`)
  )
    timetable.lastRestartAt = restartedAt;
  const due = spec.suspend ? undefined : dueTime(schedule, timetable, now);
  const lastChance = (due ?? Infinity) + (spec.startingDeadlineSeconds ?? Infinity) * 1000;
  if (due !== undefined && now > lastChance) {
    events.push(
      warning(
        'MissSchedule',
        `Missed the run of ${apiTime(due)}, as its startingDeadlineSeconds have passed`,
      ),
    );
    timetable.settledUntil = due;
  } else if (due !== undefined && begin(`${name}-${Math.floor(due / MINUTE_MS)}`)) {
    timetable.settledUntil = timetable.lastRunAt = due;
  }

  const all = runs.map(({ job }) => job);
  const jobs = withinHistory(cronJob, all, now);
  const kept = runs.filter(({ job }) => jobs.includes(job));
  const lastEnded = all.findLast(({ end }) => end);
  const timeOf = (time: number | undefined): string | undefined =>
    time === undefined ? undefined : apiTime(time);
  const status = {
    active: jobs
      .filter(({ end }) => !end)
      .map((job) => ({
        apiVersion: 'batch/v1',
        kind: 'Job',
        namespace,
        name: job.name,
        uid: jobUid(job, namespace),
      })),
    lastScheduleTime: timeOf(timetable.lastRunAt),
    lastSuccessfulTime: timeOf(timetable.lastSuccessAt),
  };
  // A failure that a later success has followed is no trouble, even once that success is forgotten.
  const isLatest = (lastEnded?.end?.at ?? 0) >= (timetable.lastSuccessAt ?? 0);
  return {
    pods: kept.flatMap(({ pods }) => pods),
    record: { ...record, jobs, schedule: timetable },
    status,
    events,
    trouble: lastEnded && isLatest ? troubleOf(lastEnded, namespace) : undefined,
    dueAt: nextOf(
      [...kept.map(({ dueAt }) => dueAt), spec.suspend ? Infinity : schedule.after(now)],
      now,
    ),
  };
}
