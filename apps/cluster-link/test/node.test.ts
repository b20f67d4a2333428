import { completeConfig, loadConfig } from '@caulk/service';
import { expect, test } from 'vitest';
import { pressureConditions } from '../src/node/pressure.js';
import { deviceAnnotation, isCurrent, nodeStatus, withTimes } from '../src/node/status.js';

const GI = 2n ** 30n;
const config = completeConfig({ kubeReserved: { cpu: '250m', memory: '1Gi' } });
const seen = (more = {}) => ({
  nodeInfo: {},
  size: {
    capacity: { milliCpu: 4000n, memoryBytes: 8n * GI, storageBytes: 100n * GI, pids: 1000n },
    hugePages: new Map([[2n ** 21n, GI]]),
  },
  pressures: [],
  addresses: ['10.0.0.2'],
  port: 10250,
  runtime: {},
  obstacles: [],
  resources: [],
  ...more,
});

test('allocatable leaves out reservations, huge pages and the eviction thresholds', () => {
  expect(nodeStatus(config, seen()).allocatable).toMatchObject({
    cpu: '3750m',
    'hugepages-2Mi': `${1024 * 1024}Ki`,
    memory: `${(6 * 1024 - 100) * 1024}Ki`,
    'ephemeral-storage': `${90 * 1024 * 1024}Ki`,
  });
});

test("a plugin's resource goes to 0 once it is known to be gone, and an operator's stays", () => {
  const resources = [{ name: 'a.com/gpu', capacity: 4, allocatable: 3 }];
  const node = {
    metadata: { annotations: deviceAnnotation(seen({ resources })) },
    status: {
      capacity: { 'a.com/gpu': '4', 'a.com/seat': '2' },
      allocatable: { 'a.com/gpu': '3' },
    },
  };
  const allocatable = (known) => nodeStatus(config, seen({ resources: known }), node).allocatable;
  expect(allocatable(resources)).toMatchObject({ 'a.com/gpu': '3', 'a.com/seat': '2' });
  expect(allocatable(undefined)).toMatchObject({ 'a.com/gpu': '3', 'a.com/seat': '2' });
  expect(allocatable([])).toMatchObject({ 'a.com/gpu': '0', 'a.com/seat': '2' });
});

test('a status is not sent for its spelling, and only a flip moves a transition time', () => {
  const status = nodeStatus(config, seen());
  const held = withTimes(status, 0);
  const node = { metadata: {}, status: { ...held, capacity: { ...held.capacity, memory: '8Gi' } } };
  expect(isCurrent(node, status)).toBe(true);
  const down = nodeStatus(config, seen({ obstacles: ['no runtime'] }));
  expect(isCurrent(node, down)).toBe(false);
  const moved = withTimes(down, 60_000, node).conditions.filter(({ lastTransitionTime }) =>
    lastTransitionTime.includes('00:01:00'),
  );
  expect(moved).toMatchObject([{ type: 'Ready', status: 'False', reason: 'KubeletNotReady' }]);
});

test("the Node keeps its pressure while pod-runner is away, and then takes pod-runner's word", () => {
  const pressures = [{ type: 'DiskPressure', message: 'nodefs.available fell below 10%' }];
  const held = pressureConditions(pressures);
  expect(held.map(({ status }) => status)).toEqual(['False', 'True', 'False']);
  expect(pressureConditions(undefined, held)).toEqual(held);
  expect(pressureConditions([], held).map(({ status }) => status)).not.toContain('True');
});

test.each([
  ['--node-labels=node-role.kubernetes.io/worker=', 'kubectl label'],
  ['--register-with-taints=edge=yes', 'KEY[=VALUE]:EFFECT'],
  ['--eviction-hard=memory.available<101%', 'a quantity or a percentage'],
])('%s is refused with its mend', (flag, mend) => {
  expect(() => loadConfig([flag], {})).toThrow(mend);
});
