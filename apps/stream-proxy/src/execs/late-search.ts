import { uptime } from 'node:os';
import type { Scope } from '@caulk/scope';
import { claim } from './claim.js';
import { type Exec, type Leader, START_WINDOW_MS } from './container-execs.js';
import type { HostProcess } from './processes.js';
import type { Tasks } from './tasks.js';

const TICKS_PER_SECOND = 100;

/** Finds an exec's process by a listing, for when a shutdown came before the word of its start. */
export async function searchLate(
  scope: Scope,
  tasks: Tasks,
  containerId: string,
  { wanted, startedAt }: Exec,
): Promise<HostProcess | undefined> {
  const now = performance.now();
  if (now - startedAt > START_WINDOW_MS) return undefined;
  const startTicks = Math.floor((uptime() - (now - startedAt) / 1000) * TICKS_PER_SECOND);
  const candidates: Leader[] = [];
  for (const process of await tasks.list(scope, containerId)) {
    if (process.execId === undefined || process.startTicks < startTicks) continue;
    const sighting = await tasks.sight(scope, containerId, process.execId, process);
    if (sighting) candidates.push({ process, sighting, seenAt: now });
  }
  const found = claim(wanted, candidates, [], now);
  return typeof found === 'string' ? undefined : found.process;
}
