import { allProcesses, commandLine, processTree } from './proc.js';

/** The shims of the containerd that has this socket, and every process below them. */
export function shimProcesses(socket: string): number[] {
  const shims = allProcesses().filter((pid) => {
    const [command, ...args] = commandLine(pid);
    return command?.includes('containerd-shim') && args.includes(socket);
  });
  return processTree(...shims);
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
