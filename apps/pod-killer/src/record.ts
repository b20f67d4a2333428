import { join } from 'node:path';
import { type TerminateRequest, terminateRequest } from '@caulk/contracts';
import type { Service } from '@caulk/service';
import { type CorruptStateError, StateFile } from '@caulk/state-file';
import * as z from 'zod';

const record = z.object({
  request: terminateRequest,
  /** By container ID. */
  hooks: z.record(z.string(), z.object({ beganAt: z.number(), endedAt: z.number().optional() })),
  /** When each container got its stop signal, by ID. */
  signals: z.record(z.string(), z.number()).default({}),
  /** Set while nothing of the pod has heard of the stop. */
  untold: z.boolean().optional(),
  /** Set if the pod first heard of the stop late. Its grace period counts from then. */
  toldAt: z.number().optional(),
});

/** All that it takes to finish a stop with no help from any other service. */
export type TerminationRecord = z.infer<typeof record>;

const FORMAT = { version: 1, parse: (data: unknown) => record.parse(data) };

export function keyOf({ kind, id }: TerminateRequest['target']): string {
  return `${kind}-${encodeURIComponent(id)}`;
}

export function recordFile({ env, stateDir }: Service, key: string): StateFile<TerminationRecord> {
  return new StateFile(env, join(stateDir, `${key}.json`), FORMAT);
}

/** A damaged record is set aside. pod-runner has the deadline too, and asks again. */
export async function readRecords(
  service: Service,
  onDamage: (error: CorruptStateError) => void,
): Promise<TerminationRecord[]> {
  const records: TerminationRecord[] = [];
  for (const { name } of await service.env.disk.list(service.stateDir)) {
    const key = /^((?:sandbox|container)-.+)\.json$/.exec(name)?.[1];
    if (key === undefined) continue;
    const stored = await recordFile(service, key).readUnlessDamaged(onDamage);
    if (stored) records.push(stored);
  }
  return records;
}
