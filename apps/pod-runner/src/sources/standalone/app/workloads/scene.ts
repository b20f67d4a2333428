import type { Said } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import type { Labels, PodTemplate } from '@caulk/pod-spec/objects';
import type { ObjectRecord } from '../state.js';

// Each workload's plan is a pure function of its object and a scene.

/** A pod that a workload wants. */
export interface Kept {
  pod: Pod;
  /** Set if it is kept only for its logs: why it is stopped. */
  stop?: string | undefined;
}

/** One that the last plan wanted, with what has become of it. */
export interface Owned extends Kept {
  revision: string;
  hasRun: boolean;
  /** Whether any container of it has started. */
  hasBegun: boolean;
  /** How often its containers have failed. */
  failures: number;
  /** Since when it has been ready, with the containers that it has now. */
  readySince?: number | undefined;
  end?: { at: number; succeeded: boolean } | undefined;
}

export interface Recipe {
  name: string;
  revision: string;
  template: PodTemplate;
  labels?: Labels;
  /** The Job that a CronJob has made for it. */
  owner?: { kind: string; name: string; uid: string };
}

export interface Scene {
  now: number;
  record: ObjectRecord;
  /** Oldest first. */
  pods: Owned[];
  /** Whether a pod that it has given up is still stopping. */
  isLeaving: boolean;
  make: (recipe: Recipe) => Pod;
  /** False until the pod's images are pulled and its inputs are there. */
  couldStart: (pod: Pod) => boolean;
}

export interface Plan {
  pods: Kept[];
  record: ObjectRecord;
  status: object;
  /** When to plan again, even if nothing changes. */
  dueAt: number;
  /** What an operator has to mend. */
  trouble?: Omit<Said, 'type'> | undefined;
  events?: Said[];
}

export const RESTARTED_AT = 'io.caulk.restarted-at';

/** A container with no probe is ready for the moment before it crashes. */
const PROOF_MS = 3_000;
/** A time this far ahead means that the clock was set back, which must not hold a rollout up. */
const CLOCK_STEP_MS = 60_000;

/** When a pod counts as available, if it stays ready. */
export function availableAt({ readySince }: Owned, minReadyMs: number, now: number): number {
  if (readySince === undefined) return Infinity;
  return readySince > now + CLOCK_STEP_MS ? now : readySince + minReadyMs;
}

/** When a new pod has been ready for long enough that an old one may go. */
export function provenAt(pod: Owned, minReadyMs: number, now: number): number {
  return availableAt(pod, Math.max(minReadyMs, PROOF_MS), now);
}

export function nextOf(times: number[], now: number): number {
  return Math.min(...times.filter((time) => time > now));
}

/** One that has only just been made. */
export function fresh(pod: Pod, revision: string): Owned {
  return { pod, revision, hasRun: false, hasBegun: false, failures: 0 };
}

/** Where the template's edits wait for a restart, only that outdates a pod. */
export function isUpToDate(
  { pod, revision }: Owned,
  wanted: string,
  { record }: Scene,
  ignoresEdits: boolean,
): boolean {
  if (!ignoresEdits) return revision === wanted;
  return pod.metadata.annotations?.[RESTARTED_AT] === record.restartedAt?.toString();
}
