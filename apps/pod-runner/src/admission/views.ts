import type { PodView, Runs } from '@caulk/contracts';
import { allContainers } from '@caulk/pod-spec';
import { identityOf } from '../pod/identity.js';
import type { RunContext } from '../run/context.js';
import { membersOf } from '../run/plan.js';
import { podStatus } from '../run/pod-status.js';
import { newRecord, type RunRecord, type WantedPod } from '../run/record.js';
import type { Stray } from './orphans.js';
import type { Refusal } from './usage.js';

export interface Waiter {
  wanted: WantedPod;
  since: number;
  refusal: Refusal;
}

export function waiterView({ wanted, since, refusal }: Waiter, context: RunContext): PodView {
  const status = podStatus(newRecord(0, wanted, since), {
    podHold: refusal,
    holds: new Map(),
    hooking: undefined,
    nodeIPs: context.node.nodeIPs,
    longestBackoffMs: 0,
    deviceHealth: context.deviceHealth,
  });
  return { pod: { ...wanted.pod, status }, origin: wanted.origin, waiting: refusal };
}

export function unfinishedRuns(
  records: readonly RunRecord[],
  orphans: ReadonlyMap<number, Stray>,
): Runs['runs'] {
  const known = records
    .filter(({ outcome }) => !outcome)
    .map((record) => ({
      run: record.run,
      pod: identityOf(record.pod),
      containers: membersOf(record).map(({ kind, slot: { name, devices } }) => ({
        name,
        kind,
        devices,
      })),
    }));
  const found = [...orphans].map(([run, { pod }]) => ({
    run,
    pod: identityOf(pod),
    containers: allContainers(pod).map(({ container: { name }, kind }) => ({
      name,
      kind,
      devices: [],
    })),
  }));
  return [...known, ...found];
}
