import { readFileSync } from 'node:fs';

export interface TcpSocket {
  localPort: number;
  remotePort: number;
  established: boolean;
  /** `0` once no process holds it. */
  inode: string;
}

const portOf = (address = ''): number => parseInt(address.split(':')[1] ?? '', 16);

/** The kernel's IPv4 TCP sockets, in the network namespace of a process. */
export function tcpSockets(pid: number | 'self' = 'self'): TcpSocket[] {
  const [, ...rows] = readFileSync(`/proc/${pid}/net/tcp`, 'utf8').trim().split('\n');
  return rows
    .map((line) => line.trim().split(/\s+/))
    .map((row) => ({
      localPort: portOf(row[1]),
      remotePort: portOf(row[2]),
      established: row[3] === '01',
      inode: row[9] ?? '0',
    }));
}
