import { readFileSync } from 'node:fs';

/** A PID can be reused, but not with the same start time. */
export interface HostProcess {
  pid: number;
  startTicks: number;
  group: number;
  session: number;
  /** The group in the foreground of its terminal, or -1. */
  foreground: number;
}

/** Undefined once the process has exited, whether or not it has been waited for. */
export function readProcess(pid: number): HostProcess | undefined {
  const stat = readProc(pid, 'stat');
  // The fields after the name, which may hold spaces and brackets itself.
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  if (stat === '' || fields[0] === 'Z' || fields[0] === 'X') return undefined;
  return {
    pid,
    group: Number(fields[2]),
    session: Number(fields[3]),
    foreground: Number(fields[5]),
    startTicks: Number(fields[19]),
  };
}

export function isAlive({ pid, startTicks }: HostProcess): boolean {
  return readProcess(pid)?.startTicks === startTicks;
}

/** False too where this service does not share the runtime's PID namespace. */
export function isInContainer(pid: number, containerId: string): boolean {
  return readProc(pid, 'cgroup').includes(containerId);
}

export function commandLineOf(pid: number): string[] {
  return readProc(pid, 'cmdline').split('\0').slice(0, -1);
}

/** By group, so that a child that is being forked gets it too. */
export function signalGroups(members: readonly HostProcess[], signal: NodeJS.Signals): void {
  const groups = members.filter(isAlive).map(({ group }) => group);
  for (const group of new Set(groups)) if (group > 1) signalGroup(group, signal);
}

function signalGroup(group: number, signal: NodeJS.Signals): void {
  try {
    process.kill(-group, signal);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
  }
}

/** Synchronous, so that no other work comes between a check and the signal that rests on it. */
function readProc(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}
