import { metadataFields } from '../fields/pod.js';
import { dnsSubdomain } from '../fields/rules.js';
import {
  boolean,
  defaultsTo,
  harmless,
  integer,
  nullable,
  object,
  oneOf,
  opaque,
  refused,
  required,
  string,
} from '../fields/shape.js';
import { error, type FieldPath, isError } from '../findings.js';
import type { Findings } from '../validation/common.js';
import { MAX_REPLICAS } from './facts.js';
import { atMost, type Kind } from './kind.js';
import { schedule, timeZone } from './schedule.js';
import { forOtherSystem, readTemplate } from './template.js';
import type { CronJob, Job, JobSpec } from './types.js';

const MAX_COMPLETIONS = 10_000;
const MAX_HISTORY = 100;

const onlyBackoffLimit = refused("a Job's retries go by backoffLimit alone");
const suspend = defaultsTo(false, nullable(boolean));

const jobSpec = object({
  activeDeadlineSeconds: nullable(integer(1)),
  backoffLimit: defaultsTo(6, nullable(integer())),
  backoffLimitPerIndex: onlyBackoffLimit,
  completionMode: defaultsTo('NonIndexed', oneOf('NonIndexed', 'Indexed')),
  completions: nullable(integer(0, MAX_COMPLETIONS)),
  managedBy: refused('no other controller runs here', string(), ['kubernetes.io/job-controller']),
  manualSelector: harmless(boolean),
  maxFailedIndexes: onlyBackoffLimit,
  parallelism: nullable(integer(0, MAX_REPLICAS)),
  podFailurePolicy: onlyBackoffLimit,
  podReplacementPolicy: harmless(string()),
  selector: harmless(opaque),
  successPolicy: refused('a Job succeeds by its completions alone'),
  suspend,
  template: required(opaque),
  ttlSecondsAfterFinished: nullable(integer()),
});

function* finishJob(
  spec: Omit<JobSpec, 'parallelism'> & { parallelism?: number },
  path: FieldPath,
): Findings {
  if (spec.parallelism === undefined) spec.completions ??= 1;
  spec.parallelism ??= 1;
  if (spec.completionMode === 'Indexed' && spec.completions === undefined)
    yield error([...path, 'completions'], 'is required for an Indexed Job');
  const findings = readTemplate(spec, path);
  yield* findings;
  if (!findings.some(isError) && spec.template.spec.restartPolicy === 'Always')
    yield error([...path, 'template', 'spec', 'restartPolicy'], 'must be OnFailure or Never');
}

export const JOB: Kind<Job> = {
  apiVersion: 'batch/v1',
  fields: { spec: required(jobSpec) },
  // It is the value of a label.
  nameRule: atMost(63, dnsSubdomain),
  finish: ({ spec }) => finishJob(spec, ['spec']),
  skip: ({ spec }) => forOtherSystem(spec.template, ['spec']),
};

const TEMPLATE_PATH = ['spec', 'jobTemplate', 'spec'];

export const CRON_JOB: Kind<CronJob> = {
  apiVersion: 'batch/v1',
  fields: {
    spec: required(
      object({
        concurrencyPolicy: defaultsTo('Allow', oneOf('Allow', 'Forbid', 'Replace')),
        failedJobsHistoryLimit: defaultsTo(1, nullable(integer(0, MAX_HISTORY))),
        jobTemplate: required(
          object({
            metadata: object({
              ...metadataFields,
              name: harmless(string()),
              namespace: harmless(string()),
            }),
            spec: required(jobSpec),
          }),
        ),
        schedule: required(string(schedule)),
        startingDeadlineSeconds: nullable(integer()),
        successfulJobsHistoryLimit: defaultsTo(3, nullable(integer(0, MAX_HISTORY))),
        suspend,
        timeZone: string(timeZone),
      }),
    ),
  },
  // With the time of a run, it is a Job's.
  nameRule: atMost(52, dnsSubdomain),
  finish: ({ spec }) => finishJob(spec.jobTemplate.spec, TEMPLATE_PATH),
  skip: ({ spec }) => forOtherSystem(spec.jobTemplate.spec.template, TEMPLATE_PATH),
};
