import { readdirSync, readFileSync } from 'node:fs';

function readProc(pid: string, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

/** The shims of the containerd that has this socket, and every process below them. */
export function shimProcesses(socket: string): number[] {
  const pids = readdirSync('/proc').filter((name) => /^\d+$/.test(name));
  const found = new Set(
    pids.filter((pid) => {
      const [command, ...args] = readProc(pid, 'cmdline').split('\0');
      return command?.includes('containerd-shim') && args.includes(socket);
    }),
  );
  const parents = pids.map((pid) => ({
    pid,
    parent: /^PPid:\s(\d+)/m.exec(readProc(pid, 'status'))?.[1],
  }));
  // A Set's iterator also visits what is added on the way.
  for (const ancestor of found) {
    for (const { pid, parent } of parents) if (parent === ancestor) found.add(pid);
  }
  return [...found].map(Number);
}

export function killShims(socket: string): void {
  for (const pid of shimProcesses(socket).reverse()) {
    try {
      process.kill(pid, 'SIGKILL');
    } catch {
      // It ended with its parent.
    }
  }
}
