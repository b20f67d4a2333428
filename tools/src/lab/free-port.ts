import { randomInt } from 'node:crypto';
import { createServer } from 'node:net';

/** Below the kernel's ephemeral range, so that no outgoing connection takes the port meanwhile. */
const PORTS = { first: 12_000, end: 32_000 };
const TRIES = 100;

export async function freePort(): Promise<number> {
  for (let tried = 0; tried < TRIES; tried++) {
    const port = randomInt(PORTS.first, PORTS.end);
    if (await canListen(port)) return port;
  }
  throw new Error('cannot listen on 127.0.0.1: is the loopback interface up?');
}

function canListen(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const server = createServer().once('error', () => resolve(false));
    server.listen(port, '127.0.0.1', () => server.close(() => resolve(true)));
  });
}
