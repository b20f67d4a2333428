import { expect } from 'vitest';
import { eventually, REDIS_IMAGE } from './guest.js';

export const REDIS = {
  name: 'main',
  image: REDIS_IMAGE,
  command:
    'redis-server --dir /data --appendonly yes --appendfsync always --protected-mode no'.split(' '),
  ports: [{ containerPort: 6379, hostPort: 6379 }],
  lifecycle: {
    preStop: {
      exec: {
        command: ['sh', '-c', 'printf "RPUSH story hook\\r\\nQUIT\\r\\n" | nc 127.0.0.1 6379'],
      },
    },
  },
  resources: { requests: { cpu: '100m', memory: '64Mi' }, limits: { memory: '128Mi' } },
  volumeMounts: [{ name: 'data', mountPath: '/data' }],
};

/** The list that a `REDIS` container keeps, to which its preStop hook adds `hook`. */
export function storyIn(vm) {
  const ask = async (command) =>
    (await vm.try(`printf '${command}\\r\\nQUIT\\r\\n' | busybox nc -w 20 node 6379`)).stdout;
  const read = async () => {
    const answer = await ask('LRANGE story 0 -1');
    return answer.startsWith('*') ? (answer.match(/^[a-z-]+/gm) ?? []) : undefined;
  };
  return {
    is: async (...entries) => {
      await eventually(read).toBeDefined();
      expect(await read()).toEqual(entries);
    },
    add: async (entry) => expect(await ask(`RPUSH story ${entry}`)).toMatch(/^:\d/),
  };
}
