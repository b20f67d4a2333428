import type { Followed } from '@caulk/bus';
import type { PrepareClaimsRequest, Runs } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Drivers } from './drivers.js';
import type { ClaimMetrics } from './metrics.js';
import type { Records } from './record.js';

const CATCH_UP_MS = 5_000;

/** What a pod has last asked for, and why it did not get it. */
export interface Demand {
  request: PrepareClaimsRequest;
  message?: string | undefined;
}

export interface ClaimContext {
  service: Service;
  records: Records;
  /** By pod UID. */
  demands: Map<string, Demand>;
  drivers: Drivers;
  runs: Followed<Runs>;
  metrics: ClaimMetrics;
  save: () => Promise<void>;
  /** To be called when a record's devices have changed. */
  changed: () => void;
}

/** Whether a pod has, or may get, a container. Until the runs are known, any pod may. */
export function mayRun({ current }: Followed<Runs>, uid: string): boolean {
  if (!current) return true;
  return current.foreignPodUids.includes(uid) || current.runs.some(({ pod }) => pod.uid === uid);
}

/** A request can be ahead of the hint that the runs have changed. */
export async function catchUp(scope: Scope, runs: Followed<Runs>): Promise<void> {
  await scope.wait(runs.refresh(), CATCH_UP_MS).catch(() => scope.throwIfAborted());
}
