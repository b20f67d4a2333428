import { readdirSync, readFileSync } from 'node:fs';

/** Empty if the process has ended, as it may between two reads. */
export function readProc(path: string): string {
  try {
    return readFileSync(`/proc/${path}`, 'utf8');
  } catch {
    return '';
  }
}

export function allProcesses(): number[] {
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .map(Number);
}

export function commandLine(pid: number): string[] {
  return readProc(`${pid}/cmdline`).split('\0');
}

/** These processes and all below them, parents first. */
export function processTree(...roots: number[]): number[] {
  const parents = allProcesses().map((pid) => ({
    pid,
    parent: Number(/^PPid:\s(\d+)/m.exec(readProc(`${pid}/status`))?.[1]),
  }));
  const found = new Set(roots);
  // A Set's iterator also visits what is added on the way.
  for (const ancestor of found) {
    for (const { pid, parent } of parents) if (parent === ancestor) found.add(pid);
  }
  return [...found];
}
