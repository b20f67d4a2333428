import { join } from 'node:path';
import { connect, status } from '@caulk/grpc';
import { PodResourcesListerClient, PodResourcesListerService } from '@caulk/proto/podresources';
import { testScope } from '@caulk/scope/testing';
import { makeGenericClientConstructor } from '@grpc/grpc-js';
import { expect, test } from 'vitest';
import { app, GPU, startNode } from './support/node.js';

const dial = (scope, node, client = PodResourcesListerClient, options = {}) =>
  connect(scope, client, join(node.rootDir, 'pod-resources/kubelet.sock'), options);
const entry = (id, node) => ({
  resourceName: GPU,
  deviceIds: [id],
  topology: node === undefined ? undefined : { nodes: [{ ID: node }] },
});

test('List, Get and GetAllocatableResources', async () => {
  await using scope = testScope();
  const node = await startNode(scope);
  await node.plugin({
    devices: [{ id: 'a', numaNodes: [0, 1] }, 'b', { id: 'c', healthy: false }],
  });
  const pod = node.pod([
    app({ [GPU]: 1 }, 'setup', 'init'),
    app({}, 'proxy', 'sidecar'),
    app({ [GPU]: 2 }),
  ]);
  await pod.allocate();
  const api = dial(scope, node);
  const devices = [entry('a', 0n), entry('a', 1n), entry('b')];
  const listed = {
    name: 'pod-1',
    namespace: 'default',
    containers: [
      { name: 'proxy', devices: [] },
      { name: 'main', devices },
    ],
  };
  expect(await api.call('list', {})).toMatchObject({ podResources: [listed] });
  expect(await api.call('get', { podName: 'pod-1', podNamespace: 'default' })).toMatchObject({
    podResources: listed,
  });
  expect(await api.call('getAllocatableResources', {})).toEqual({
    devices,
    cpuIds: [],
    memory: [],
  });
  await expect(api.call('get', { podName: 'x', podNamespace: 'y' })).rejects.toMatchObject({
    code: status.UNKNOWN,
    details: 'pod x in namespace y not found',
  });

  const list = { ...PodResourcesListerService.list, path: '/v1alpha1.PodResourcesLister/List' };
  const channelOptions = {
    'grpc.default_authority': '/var/lib/kubelet/pod-resources/kubelet.sock',
  };
  const old = dial(scope, node, makeGenericClientConstructor({ list }, 'old'), { channelOptions });
  expect(await old.call('list', {})).toMatchObject({ podResources: [listed] });
  const metrics = await node.metrics();
  expect(metrics).toContain(
    'kubelet_pod_resources_endpoint_requests_total{server_api_version="v1"} 4',
  );
  expect(metrics).toContain('kubelet_pod_resources_endpoint_errors_get{server_api_version="v1"} 1');
  expect(metrics).toContain(
    'kubelet_pod_resources_endpoint_requests_list{server_api_version="v1alpha1"} 1',
  );
  pod.finish();
  await expect.poll(() => api.call('list', {})).toEqual({ podResources: [] });
});

test('a flood is rate-limited, and unknown pods are not reported as none', async () => {
  await using scope = testScope();
  const node = await startNode(scope, {}, { running: false });
  node.runsReady = false;
  await node.start();
  const api = dial(scope, node);
  const errors = await Promise.all(
    Array.from({ length: 300 }, () => api.call('list', {}).catch((error) => error)),
  );
  expect(errors.slice(0, 10).map(({ code }) => code)).toEqual(Array(10).fill(status.UNAVAILABLE));
  expect(errors.find(({ code }) => code === status.RESOURCE_EXHAUSTED).details).toBe(
    'rejected by rate limit',
  );
});
