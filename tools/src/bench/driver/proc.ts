import { readdirSync } from 'node:fs';
import { basename } from 'node:path';
import { commandLine, readProc } from '../../lab/proc.js';
import { sum } from './statistics.js';

function list(path: string): string[] {
  try {
    return readdirSync(path);
  } catch {
    return [];
  }
}

export function programOf(pid: number): string {
  return basename(commandLine(pid)[0] ?? '');
}

export function memoryBytes(pid: number, kind: 'Pss' | 'Rss'): number {
  const line = new RegExp(`^${kind}:\\s+(\\d+) kB`, 'm').exec(readProc(`${pid}/smaps_rollup`));
  return 1024 * Number(line?.[1] ?? 0);
}

/** From the scheduler, which counts nanoseconds where `stat` counts hundredths of a second. */
function ownCpuMs(pid: number): number {
  const ofThread = (thread: string): number =>
    Number(readProc(`${pid}/task/${thread}/schedstat`).split(' ')[0]);
  return sum(list(`/proc/${pid}/task`).map(ofThread)) / 1e6;
}

/** Of the programs that it has run and waited for. */
function endedChildrenCpuMs(pid: number): number {
  const fields = readProc(`${pid}/stat`).split(') ').at(-1)?.split(' ') ?? [];
  return 10 * sum(fields.slice(13, 15).map(Number));
}

/** Of a tree of processes. A child that ends moves to its parent's count, so none is lost. */
export function totalCpuMs(pids: readonly number[]): number {
  return sum(pids.map((pid) => ownCpuMs(pid) + endedChildrenCpuMs(pid)));
}
