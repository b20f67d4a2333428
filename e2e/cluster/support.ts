import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectBus } from '@caulk/bus';
import { busNamespace, inspectionOf } from '@caulk/contracts';
import { LABEL, Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { countByKind } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { busAddressFile } from '@caulk/service';
import { CONTROL_PLANE_PROGRAMS } from '@caulk/tools/cluster';
import { BUSYBOX_IMAGE, mountsUnder } from '@caulk/tools/lab';
import { afterAll, beforeAll, expect, vi } from 'vitest';

vi.setConfig({ testTimeout: 300_000, hookTimeout: 300_000 });

export const NEEDS = ['containerd', ...CONTROL_PLANE_PROGRAMS] as const;
export const PODS = '/api/v1/namespaces/default/pods';
export const APPS = '/apis/apps/v1/namespaces/default';
/** A shell that exits at once on SIGTERM. */
export const POLITE = 'trap "exit 0" TERM; sleep 9999 & wait';
export const STUBBORN = 'trap "" TERM; while :; do sleep 9999 & wait; done';

export const eventually = (read, timeout = 90_000) => expect.poll(read, { timeout, interval: 250 });

export const container = (script = POLITE, more = {}) => ({
  name: 'main',
  image: BUSYBOX_IMAGE,
  command: ['sh', '-c', script],
  ...more,
});

export const pod = (name, spec = {}, metadata = {}) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name, ...metadata },
  spec: { containers: [container()], ...spec },
});

/** A Deployment or DaemonSet whose pods have the label `app`. */
export const workload = (app, podSpec = {}, spec = {}) => ({
  metadata: { name: app },
  spec: {
    selector: { matchLabels: { app } },
    template: { metadata: { labels: { app } }, spec: { containers: [container()], ...podSpec } },
    ...spec,
  },
});

export const conditionOf = (object, type) =>
  object?.status.conditions?.find((condition) => condition.type === type);
export const isReady = (object) => conditionOf(object, 'Ready')?.status === 'True';
export const containerIdOf = (object) => object?.status.containerStatuses?.[0].containerID;

/** What `start` gives is shared by the tests of a suite, and ends with it. */
export function shared(start) {
  const parts = {};
  let scope;
  beforeAll(async () => {
    scope = testScope();
    Object.assign(parts, await start(scope));
  });
  afterAll(() => scope.close());
  return parts;
}

/** The cluster, as its administrator sees it. */
export function admin(scope, plane) {
  const get = (path) =>
    plane.api.get(scope, path).catch((error) => {
      if (error.code !== 404) throw error;
    });
  const getPod = (name) => get(`${PODS}/${name}`);
  return {
    get,
    getPod,
    getNode: (name = 'node') => get(`/api/v1/nodes/${name}`),
    podsOf: async (app?) => (await get(app ? `${PODS}?labelSelector=app=${app}` : PODS)).items,
    create: (path, object) => plane.api.create(scope, path, object),
    patch: (path, patch) => plane.api.patch(scope, path, patch),
    remove: (path, options = {}) => plane.api.delete(scope, path, options),
    ready: async (name) => {
      await eventually(async () => isReady(await getPod(name))).toBe(true);
      return getPod(name);
    },
    nodeIsReady: async () => {
      while (!isReady(await get('/api/v1/nodes/node'))) await scope.sleep(250);
    },
    gone: (name) => eventually(() => getPod(name)).toBeUndefined(),
    eventsOf: async (name) => {
      const path = `/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=${name}`;
      return (await get(path)).items.map(({ reason, message }) => `${reason}: ${message}`);
    },
    kubectl: async (line) => {
      const result = await plane.kubectl(...(Array.isArray(line) ? line : line.split(' ')));
      expect(result.code, `kubectl ${line}: ${result.stderr}`).toBe(0);
      return result.stdout;
    },
  };
}

/** A `local` PersistentVolume for any node. Resolves to the spec of a claim that fits it. */
export async function addLocalVolume(cluster, name, local, storage = '1Gi') {
  const accessModes = ['ReadWriteOnce'];
  const anywhere = { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'Exists' }] };
  const nodeAffinity = { required: { nodeSelectorTerms: [anywhere] } };
  await cluster.create('/api/v1/persistentvolumes', {
    metadata: { name },
    spec: { accessModes, capacity: { storage }, local, nodeAffinity },
  });
  return { accessModes, resources: { requests: { storage } } };
}

/** containerd's word on what runs. */
export function runtimeOf(scope, containerd) {
  const runtime = new Runtime(scope, realEnv, {
    containerRuntimeEndpoint: containerd.endpoint,
    runtimeRequestTimeoutMs: 30_000,
  });
  return {
    sandboxes: async () =>
      (await runtime.call('listPodSandbox', { filter: undefined })).items.map(
        ({ metadata }) => metadata.name,
      ),
    exec: async (containerID, ...cmd) => {
      const request = { containerId: containerID.replace('containerd://', ''), cmd, timeout: 30n };
      return Buffer.from((await runtime.call('execSync', request)).stdout).toString();
    },
    running: async (name) =>
      (await runtime.call('listContainers', { filter: undefined })).containers
        .filter(({ labels, state }) => labels[LABEL.podName] === name && state === 1)
        .map(({ id }) => `containerd://${id}`),
  };
}

export async function busOf(scope, { agent, name }) {
  const { url } = await busAddressFile(realEnv, agent.rootDir).read();
  return connectBus(scope, { url, name: 'test', namespace: busNamespace(name) });
}

/** How many things of each kind a service holds. */
export async function censusOf(bus, service) {
  return Object.fromEntries(countByKind((await bus.request(inspectionOf(service), null)).census));
}

/** What pods have left on the disk. */
export function filesOfPods({ rootDir }) {
  const list = (path) => (existsSync(join(rootDir, path)) ? readdirSync(join(rootDir, path)) : []);
  return [
    ...list('pods'),
    ...mountsUnder(join(rootDir, 'pods')),
    ...list('caulk/pod-killer').filter((file) => file !== 'lock'),
    ...list('caulk/pod-runner').filter((file) => file.startsWith('run-')),
  ];
}

export const linesOf = (path) =>
  existsSync(path) ? readFileSync(path, 'utf8').split('\n').filter(Boolean) : [];
