import { statfsSync } from 'node:fs';
import { realEnv } from '@caulk/env/real';
import { expect, test } from 'vitest';
import { nodeRoom } from '../../src/admission/room.js';

test('the eviction thresholds are not for pods, as on the Node', () => {
  const requests = { memory: '1', 'ephemeral-storage': '1' };
  const pod = { spec: { containers: [{ name: 'main', resources: { requests } }] } };
  const config = { rootDir: '/', hostRoot: '/', kubeReserved: {}, systemReserved: {} };
  const roomWith = (evictionHard) =>
    nodeRoom(realEnv, { config: { ...config, evictionHard }, machine: {} }, [pod]).allocatable;
  const whole = roomWith({ 'memory.available': '100%' });
  const less = roomWith({ 'memory.available': '1Mi', 'nodefs.available': '25%' });

  const lost = (resource) => (whole.get(resource) - less.get(resource)) / 1000n;
  const { blocks, bsize } = statfsSync('/', { bigint: true });
  expect([lost('memory'), lost('ephemeral-storage')]).toEqual([2n ** 20n, (blocks * bsize) / 4n]);
});
