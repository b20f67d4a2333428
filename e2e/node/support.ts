import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';

export const PATIENT = { timeout: 40_000, interval: 200 };

/** Such as `200 ok`. */
export async function healthz(port = 10248, path = '/healthz') {
  const request = get(`http://127.0.0.1:${port}${path}`, { agent: false, timeout: 15_000 });
  const [response] = await once(
    request.on('timeout', () => request.destroy(new Error('no answer'))),
    'response',
  );
  return `${response.statusCode} ${await text(response)}`;
}

/** The child whose command line has these words. */
export function childOf({ pid }, words) {
  return readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8')
    .split(' ')
    .filter(Boolean)
    .map(Number)
    .find((child) => readFileSync(`/proc/${child}/cmdline`, 'utf8').includes(words));
}

export const brokerUrl = (rootDir) =>
  new URL(JSON.parse(readFileSync(join(rootDir, 'caulk/bus.json'), 'utf8')).data.url);

export const problemsOf = async (agent) =>
  JSON.parse((await agent.caulk('status', '-o', 'json')).stdout)
    .problems.map(({ message }) => message)
    .join('\n');

/** Stops a process for as long as `during` takes, unless it is killed meanwhile. */
export async function whileFrozen(pid, during) {
  process.kill(pid, 'SIGSTOP');
  try {
    return await during();
  } finally {
    try {
      process.kill(pid, 'SIGCONT');
    } catch {
      // It has been replaced.
    }
  }
}
