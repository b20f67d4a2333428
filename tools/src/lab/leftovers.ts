import { allProcesses, commandLine, processTree } from './proc.js';

/** The shims of the containerd that has this socket. One of Docker's has no sandbox. */
export function shimsOf(socket: string): { pid: number; sandboxId: string | undefined }[] {
  return allProcesses().flatMap((pid) => {
    const [command, ...args] = commandLine(pid);
    const isShim = command?.includes('containerd-shim') && args.includes(socket);
    const sandboxId = args.includes('k8s.io') ? args[args.indexOf('-id') + 1] : undefined;
    return isShim ? { pid, sandboxId } : [];
  });
}

/** Those shims, and every process below them. */
export function shimProcesses(socket: string): number[] {
  return processTree(...shimsOf(socket).map(({ pid }) => pid));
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
