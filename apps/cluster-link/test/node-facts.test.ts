import { chooseNodeIPs } from '@caulk/node';
import { completeConfig, loadConfig } from '@caulk/service';
import { expect, test } from 'vitest';
import { nodeImages } from '../src/node/images.js';
import { isCurrent, nodeStatus, statusMetadata, withTimes } from '../src/node/status.js';

const seen = (runtime = {}) => ({
  nodeInfo: {},
  size: {
    capacity: { milliCpu: 1000n, memoryBytes: 2n ** 33n, storageBytes: 2n ** 36n, pids: 1000n },
    hugePages: new Map(),
    swapBytes: 4096n,
  },
  addresses: ['10.0.0.2'],
  obstacles: [],
  runtime,
});

test('images come largest first, with digests before tags and at most five names', () => {
  const image = (id, size, repoTags, repoDigests = []) => ({ id, size, repoTags, repoDigests });
  const images = [
    image('a', 5n, ['a']),
    image('b', 5n, ['b']),
    image('c', 9n, ['1', '2', '3', '4', '5'], ['c@sha256']),
  ];
  expect(nodeImages(images, 2)).toEqual([
    { names: ['c@sha256', '1', '2', '3', '4'], sizeBytes: 9 },
    { names: ['b'], sizeBytes: 5 },
  ]);
  expect(nodeImages(images, -1)).toHaveLength(3);
});

test('handlers in another order are no change, and a new feature of one is', () => {
  const config = completeConfig({});
  const handler = (name, userNamespaces = false) => ({ name, features: { userNamespaces } });
  const features = { supplementalGroupsPolicy: true };
  const first = nodeStatus(
    config,
    seen({ runtimeHandlers: [handler('runc'), handler('')], features }),
  );
  expect(first).toMatchObject({ features, nodeInfo: { swap: { capacity: 4096 } } });
  const node = { metadata: {}, status: withTimes(first, 0) };
  const stays = (...runtimeHandlers) =>
    isCurrent(node, nodeStatus(config, seen({ runtimeHandlers }), node));
  expect(stays(handler(''), handler('runc'))).toBe(true);
  expect(stays(handler(''), handler('runc', true))).toBe(false);
});

test("a changed reservation shows, though the kubelet's rounding is kept", () => {
  const storage = (settings, held) =>
    nodeStatus(completeConfig(settings), seen(), {
      metadata: {},
      status: { allocatable: { 'ephemeral-storage': held } },
    }).allocatable['ephemeral-storage'];
  expect(storage({ localStorageCapacityIsolation: false })).toBeUndefined();
  expect(storage({}, '61847528960')).toBe('61847528960');
  expect(storage({ kubeReserved: { 'ephemeral-storage': '1Mi' } }, '61847528960')).toBe(
    '60396953Ki',
  );
});

test("the annotation for a cloud's controller goes when the cloud does", () => {
  const name = 'alpha.kubernetes.io/provided-node-ip';
  const node = { metadata: { annotations: { [name]: '10.0.0.2' } } };
  const annotations = (settings) =>
    statusMetadata(completeConfig(settings), seen(), node).annotations;
  const nodeIp = ['10.0.0.3', 'fd00::3'];
  expect(annotations({ cloudProvider: 'external', nodeIp })).toEqual({
    [name]: '10.0.0.3,fd00::3',
  });
  expect(annotations({ nodeIp })).toEqual({ [name]: null });
  expect(() => loadConfig(['--cloud-provider=aws'], {})).toThrow('external');
});

test("the hosts file's address for the node comes first, if the machine has it", () => {
  const network = {
    addresses: new Map([
      ['lo', ['127.0.1.1']],
      ['eth0', ['10.0.2.15']],
      ['eth1', ['192.168.56.2']],
    ]),
    defaultRoutes: { 4: ['eth0'], 6: [] },
  };
  const chosen = (hosts) => chooseNodeIPs([], 'edge', { ...network, hosts });
  expect(chosen('127.0.1.1 edge\n192.168.56.2 edge.lan EDGE\n')).toEqual(['192.168.56.2']);
  expect(chosen('10.9.9.9 edge\n192.168.56.2 edge2 # edge\n')).toEqual(['10.0.2.15']);
});
