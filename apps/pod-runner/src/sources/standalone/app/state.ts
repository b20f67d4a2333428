import { join } from 'node:path';
import type { JobSpec, PodTemplate } from '@caulk/pod-spec/objects';
import type { Service } from '@caulk/service';
import { StateFile } from '@caulk/state-file';
import * as z from 'zod';
import { STATE_FILE } from '../places.js';

// Times are in milliseconds since 1970.

const jobOutline = z.object({
  template: z.object({ spec: z.object({ containers: z.array(z.unknown()) }) }),
});

/** One run of a Job, or of a CronJob's template. */
const jobRecord = z.object({
  name: z.string(),
  /** Tells its pods from those of another run with the same name. */
  revision: z.string(),
  /** As it was at the start, so that an edit of a CronJob leaves a run alone. */
  spec: z.custom<JobSpec>((spec) => jobOutline.safeParse(spec).success),
  metadata: z.custom<PodTemplate['metadata']>().optional(),
  createdAt: z.number(),
  startedAt: z.number().optional(),
  /** How many pods it has made. Each is named by its number. */
  made: z.int(),
  active: z.array(z.object({ number: z.int(), index: z.int().optional() })),
  succeeded: z.int(),
  failed: z.int(),
  completedIndexes: z.array(z.int()),
  /** The failures since the last success, for the back-off. */
  setback: z.object({ count: z.int(), at: z.number() }).optional(),
  end: z
    .object({
      at: z.number(),
      reason: z.enum(['Completed', 'BackoffLimitExceeded', 'DeadlineExceeded']),
    })
    .optional(),
});

/** What is known of an object that neither its file nor the runs say. */
const objectRecord = z.object({
  origin: z.string(),
  createdAt: z.number(),
  generation: z.int(),
  digest: z.string(),
  restartedAt: z.number().optional(),
  /** Of a Deployment's rollout: how far it has come, and since when it has come no further. */
  progress: z
    .object({ goal: z.string(), steps: z.int(), at: z.number(), isDone: z.boolean() })
    .optional(),
  /** Oldest first. */
  jobs: z.array(jobRecord).optional(),
  schedule: z
    .object({
      text: z.string(),
      /** No time up to this one is due any more. */
      settledUntil: z.number(),
      lastRunAt: z.number().optional(),
      lastSuccessAt: z.number().optional(),
      lastRestartAt: z.number().optional(),
    })
    .optional(),
  /** A Service's. Its node ports are by `PORT/PROTOCOL`. */
  address: z
    .object({ clusterIP: z.string().optional(), nodePorts: z.record(z.string(), z.int()) })
    .optional(),
});

const appState = z.object({
  /** By `keyOfObject`. */
  objects: z.record(z.string(), objectRecord),
  /** Set before the kernel gets a Service's rules, and cleared once it has none. */
  hasRules: z.boolean(),
});

export type JobRecord = z.infer<typeof jobRecord>;
export type ObjectRecord = z.infer<typeof objectRecord>;
export type Address = NonNullable<ObjectRecord['address']>;
export type AppState = z.infer<typeof appState>;

export function stateFile({ env, stateDir }: Service): StateFile<AppState> {
  return new StateFile(env, join(stateDir, STATE_FILE), {
    version: 1,
    parse: (data) => appState.parse(data),
  });
}

/** Names and addresses follow from the manifests, so a damaged file costs little but the Jobs' history. */
export async function readState(service: Service): Promise<AppState> {
  const stored = await stateFile(service).readUnlessDamaged((error) =>
    service.log.error(error.message),
  );
  return stored ?? { objects: {}, hasRules: true };
}
