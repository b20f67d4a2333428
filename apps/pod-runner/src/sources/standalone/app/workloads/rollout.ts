import { sortedBy } from '@caulk/node';
import type { Pod } from '@caulk/pod-spec';
import type { Share, Strategy } from '@caulk/pod-spec/objects';
import { STOP_REASON } from '../../../../run/phase.js';
import {
  availableAt,
  fresh,
  isUpToDate,
  type Kept,
  nextOf,
  type Owned,
  provenAt,
  type Scene,
} from './scene.js';

/** How long a pod that failed and was replaced stays on view, for its logs. */
const FAILED_POD_KEPT_MS = 3_600_000;

/** Pods that are all alike. */
export interface Goal {
  replicas: number;
  revision: string;
  minReadyMs: number;
  /** Absent where all old pods end before a new one starts. */
  rolling: { surge: number; unavailable: number } | undefined;
  ignoresEdits: boolean;
  make: (number: number) => Pod;
}

export interface Rolled {
  pods: Kept[];
  counts: Record<'all' | 'updated' | 'ready' | 'available' | 'updatedAndAvailable', number>;
  dueAt: number;
}

/** As Kubernetes rounds them, and with room for at least one step. */
export function limitsOf({ rollingUpdate }: Strategy, replicas: number): Goal['rolling'] {
  if (!rollingUpdate) return undefined;
  const count = (share: Share = 0): number =>
    typeof share === 'number' ? share : (Number.parseInt(share) * replicas) / 100;
  const surge = Math.ceil(count(rollingUpdate.maxSurge));
  return {
    surge,
    unavailable: Math.max(Math.floor(count(rollingUpdate.maxUnavailable)), surge > 0 ? 0 : 1),
  };
}

export function roll(goal: Goal, scene: Scene): Rolled {
  const { replicas, revision, minReadyMs, rolling } = goal;
  const { now } = scene;
  // The best come first: the ready ones, and among equals the oldest.
  const live = sortedBy(
    scene.pods.filter(({ stop }) => !stop),
    ({ readySince }) => [Number(readySince === undefined)],
  );
  const isCurrent = (pod: Owned): boolean => isUpToDate(pod, revision, scene, goal.ignoresEdits);
  const current = live.filter(isCurrent).slice(0, replicas);
  const old = live.filter((pod) => !isCurrent(pod));

  const proven = current.filter((pod) => provenAt(pod, minReadyMs, now) <= now).length;
  let staying = rolling ? Math.max(0, replicas - rolling.unavailable - proven) : 0;
  const takesAppDown =
    proven === 0 &&
    staying < replicas &&
    old.slice(staying, replicas).some(({ hasBegun }) => hasBegun);
  if (takesAppDown && !scene.couldStart(goal.make(0))) staying = replicas;
  const [kept, dropped] = [old.slice(0, staying), old.slice(staying)];

  const isClear = old.length === 0 && !scene.isLeaving;
  const room = rolling ? replicas + rolling.surge - kept.length : isClear ? replicas : 0;
  const names = new Set(scene.pods.map(({ pod }) => pod.metadata.name));
  for (let number = 0; current.length < Math.min(replicas, room); number++) {
    const pod = goal.make(number);
    if (!names.has(pod.metadata.name)) current.push(fresh(pod, revision));
  }

  const all = [...kept, ...current];
  const isAvailable = (pod: Owned): boolean => availableAt(pod, minReadyMs, now) <= now;
  const failed = lastFailure(dropped, scene);
  const order = new Set([...scene.pods, ...all]);
  return {
    pods: [...[...order].filter((each) => all.includes(each)), ...(failed ? [failed] : [])],
    counts: {
      all: all.length,
      updated: all.filter((each) => each.revision === revision).length,
      ready: all.filter(({ readySince }) => readySince !== undefined).length,
      available: all.filter(isAvailable).length,
      updatedAndAvailable: current.filter(isAvailable).length,
    },
    dueAt: nextOf(
      [
        ...all.map((pod) => availableAt(pod, minReadyMs, now)),
        ...(kept.length > 0 ? current.map((pod) => provenAt(pod, minReadyMs, now)) : []),
        (failed?.end?.at ?? Infinity) + FAILED_POD_KEPT_MS,
      ],
      now,
    ),
  };
}

/** After a rollback, its logs are all that says what went wrong. */
function lastFailure(dropped: Owned[], { pods, now }: Scene): Owned | undefined {
  const failing = dropped.findLast(
    (pod) =>
      pod.hasBegun &&
      (pod.readySince === undefined || (pod.failures > 0 && provenAt(pod, 0, now) > now)),
  );
  if (failing) return { ...failing, stop: STOP_REASON.replaced };
  return pods.findLast(
    ({ stop, hasRun, end }) => stop && hasRun && now < (end?.at ?? now) + FAILED_POD_KEPT_MS,
  );
}
