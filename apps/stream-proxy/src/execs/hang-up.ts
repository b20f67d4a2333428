import type { Scope } from '@caulk/scope';
import { type HostProcess, isAlive, readProcess, signalGroups } from './processes.js';

const GRACE_MS = 1_000;
const LOOK_MS = 25;
const KILL_ROUNDS = 3;

export type Fate = 'ended' | 'reaped' | 'left' | 'unsure';

export interface Abandoned {
  leader: HostProcess;
  /** Lists the container's processes. */
  list: () => Promise<HostProcess[]>;
}

/** An exec's children stay in the session that is numbered after it, unless they choose to leave. */
async function sessionOf({ leader, list }: Abandoned): Promise<HostProcess[]> {
  const processes = await list();
  const holder = readProcess(leader.pid);
  // The kernel reuses a session's number only once the session is empty.
  if (holder && holder.startTicks !== leader.startTicks) return [];
  return processes.filter(
    ({ session, startTicks }) => session === leader.pid && startTicks >= leader.startTicks,
  );
}

async function signal(scope: Scope, members: HostProcess[], name: NodeJS.Signals): Promise<void> {
  signalGroups(members, name);
  // A process that is stopped could not act on it.
  signalGroups(members, 'SIGCONT');
  const deadline = performance.now() + GRACE_MS;
  while (members.some(isAlive) && performance.now() < deadline) await scope.sleep(LOOK_MS);
}

/** SIGHUP, as from a terminal that has gone. Under a real one, background jobs are the shell's to tell. */
export async function hangUp(scope: Scope, exec: Abandoned): Promise<Fate> {
  const session = await sessionOf(exec);
  const members = session.filter(
    ({ group, foreground }) => foreground < 0 || group === foreground || group === exec.leader.pid,
  );
  if (members.length === 0) return 'ended';
  await signal(scope, members, 'SIGHUP');
  return isAlive(exec.leader) ? 'left' : 'reaped';
}

/** SIGHUP to the whole session, and SIGKILL to what outlasts that. */
export async function kill(scope: Scope, exec: Abandoned): Promise<Fate> {
  let members = await sessionOf(exec);
  if (members.length === 0) return 'ended';
  for (let round = 0; round <= KILL_ROUNDS && members.length > 0; round++) {
    await signal(scope, members, round === 0 ? 'SIGHUP' : 'SIGKILL');
    members = await sessionOf(exec);
  }
  return members.length === 0 ? 'reaped' : 'left';
}
