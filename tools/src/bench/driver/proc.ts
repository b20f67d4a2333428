import { readdirSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { sum } from './statistics.js';

/** A process may end between two reads. */
function read(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    return '';
  }
}

function list(path: string): string[] {
  try {
    return readdirSync(path);
  } catch {
    return [];
  }
}

/** A process and all below it, parents first. */
export function processTree(root: number): number[] {
  const parents = list('/proc')
    .filter((name) => /^\d+$/.test(name))
    .map((pid) => [pid, /^PPid:\s(\d+)/m.exec(read(`/proc/${pid}/status`))?.[1]].map(Number));
  const found = new Set([root]);
  for (const ancestor of found) {
    for (const [pid = NaN, parent] of parents) if (parent === ancestor) found.add(pid);
  }
  return [...found];
}

export function commandLine(pid: number): string[] {
  return read(`/proc/${pid}/cmdline`).split('\0');
}

export function programOf(pid: number): string {
  return basename(commandLine(pid)[0] ?? '');
}

export function memoryBytes(pid: number, kind: 'Pss' | 'Rss'): number {
  const line = new RegExp(`^${kind}:\\s+(\\d+) kB`, 'm').exec(read(`/proc/${pid}/smaps_rollup`));
  return 1024 * Number(line?.[1] ?? 0);
}

export function descriptorCount(pid: number): number {
  return list(`/proc/${pid}/fd`).length;
}

/** From the scheduler, which counts nanoseconds where `stat` counts hundredths of a second. */
export function cpuMs(pid: number): number {
  const ofThread = (thread: string): number =>
    Number(read(`/proc/${pid}/task/${thread}/schedstat`).split(' ')[0]);
  return sum(list(`/proc/${pid}/task`).map(ofThread)) / 1e6;
}
