import { mkdirSync, readFileSync } from 'node:fs';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { testScope } from '@caulk/scope/testing';
import { CONTROL_PLANE_PROGRAMS } from '@caulk/tools/cluster';
import { describeWith, program, spawnOwned } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import {
  addLocalVolume,
  APPS,
  container,
  eventually,
  pod,
  PODS,
  POLITE,
  workload,
} from '../cluster/support.js';
import { addService, initCluster, startClient, webServer } from './kubeadm.js';
import { NEEDS } from './machine.js';

const PROBED = [
  'etcd-node',
  'kube-apiserver-node',
  'kube-controller-manager-node',
  'kube-scheduler-node',
  'store-0',
];
const VOLUME = '/run/volume';

async function addWorkloads(scope, cluster) {
  const allocate = (ids) => ({ envs: { WIDGET: ids.join() } });
  await startDevicePlugin(scope, {
    resourceName: 'example.com/widget',
    devices: ['w0', 'w1'],
    allocate,
  });
  mkdirSync(VOLUME);
  const claim = await addLocalVolume(cluster, 'data', { path: VOLUME });
  const store = container(`echo started >>/data/log; ${POLITE}`, {
    volumeMounts: [{ name: 'data', mountPath: '/data' }],
    readinessProbe: { exec: { command: ['true'] }, periodSeconds: 2, timeoutSeconds: 30 },
  });
  const claims = {
    serviceName: 'store',
    volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: claim }],
  };
  await cluster.create(`${APPS}/statefulsets`, workload('store', { containers: [store] }, claims));
  await cluster.create(
    `${APPS}/deployments`,
    workload('web', { containers: [webServer()] }, { replicas: 2 }),
  );
  const resources = { limits: { 'example.com/widget': 1 } };
  await cluster.create(PODS, pod('device', { containers: [container(POLITE, { resources })] }));
  return startClient(cluster, await addService(cluster, 'web'));
}

/** Each call gives the objects that were seen not ready, or replaced, since the last. */
async function watchReadiness(scope, { kubectlEnv }, kind) {
  const line = `{.type} {.object.metadata.name} {.object.status.conditions[?(@.type=="Ready")].status}{"\\n"}`;
  const args = ['get', kind, '-A', '--watch', '--output-watch-events', '-o', `jsonpath=${line}`];
  const watch = spawnOwned(scope, program('kubectl'), args, { env: kubectlEnv });
  await watch.waitForOutput('ADDED');
  let read = 0;
  return () => {
    expect(watch.running).toBe(true);
    const lines = watch.stdout().split('\n').slice(read, -1);
    read += lines.length;
    const bad = lines.filter((each) => each.startsWith('DELETED') || !each.endsWith(' True'));
    return [...new Set(bad.map((each) => each.split(' ')[1]))].sort();
  };
}

describeWith(
  [...NEEDS, ...CONTROL_PLANE_PROGRAMS, 'iptables', 'kube-proxy'],
  "kubeadm's control-plane node",
  () => {
    test(
      'goes to Caulk and back with no restart and no failed request',
      { timeout: 1_200_000 },
      async () => {
        await using scope = testScope();
        const cluster = await initCluster(scope, 'kubelet');
        const heard = await addWorkloads(scope, cluster);
        /** Its result outlasts two probes, syncs and rounds of clean-up by the agent that has come. */
        const noteState = async (pods) => {
          const state = async () => {
            await cluster.allReady(pods);
            return [
              await cluster.running(),
              (await cluster.allPods()).map(({ metadata }) => metadata.uid),
            ];
          };
          const before = await state();
          return async () => {
            const requests = (await heard()).length;
            await eventually(async () => (await heard()).length, 300_000).toBeGreaterThan(
              requests + 300,
            );
            expect(await state()).toEqual(before);
            expect((await heard()).filter((answer) => !answer.startsWith('web-'))).toEqual([]);
            expect(readFileSync(`${VOLUME}/log`, 'utf8')).toBe('started\n');
          };
        };
        let expectUndisturbed = await noteState(10);
        const unreadyPods = await watchReadiness(scope, cluster, 'pods');
        const unreadyNodes = await watchReadiness(scope, cluster, 'nodes');

        const switchedAt = Date.now();
        const there = await cluster.caulk('switch');
        expect(there).toMatchObject({
          stderr: '',
          code: 0,
          stdout: expect.stringMatching(/ok +pod kube-system\/etcd-node +it keeps running/),
        });
        expect(await cluster.agent()).toBe('caulk');
        await expectUndisturbed();
        expect({ pods: unreadyPods(), nodes: unreadyNodes() }).toEqual({ pods: [], nodes: [] });
        const starts = (await cluster.get('/api/v1/events?fieldSelector=reason=Started')).items;
        expect(
          starts.filter(({ lastTimestamp }) => Date.parse(lastTimestamp) > switchedAt),
        ).toEqual([]);
        const { devices } = JSON.parse((await cluster.caulk('devices', '-o', 'json')).stdout);
        expect(devices.flatMap(({ holder }) => holder?.name ?? [])).toEqual(['device']);
        expect((await cluster.caulk('leaks')).stdout).toBe('No leaks.\n');

        // The kubelet knows nothing of it, and must not take its resources for a resize.
        const resizePolicy = [{ resourceName: 'memory', restartPolicy: 'RestartContainer' }];
        const resources = { limits: { memory: '64Mi' } };
        await cluster.create(
          PODS,
          pod('late', { containers: [container(POLITE, { resizePolicy, resources })] }),
        );
        await cluster.ready('late');
        expectUndisturbed = await noteState(11);
        unreadyPods();

        const back = await cluster.caulk('switch', '--back');
        expect(back).toMatchObject({
          stderr: '',
          code: 0,
          stdout: expect.stringContaining('5 pods have probes'),
        });
        expect(await cluster.agent()).toBe('kubelet');
        await expectUndisturbed();
        expect(unreadyNodes()).toEqual([]);
        const blinked = unreadyPods();
        expect(PROBED).toEqual(expect.arrayContaining(blinked));

        // That is the kubelet's own doing, at each of its starts: it needs no Caulk for it.
        await cluster.systemctl('restart', 'kubelet');
        await eventually(unreadyPods).not.toEqual([]);
      },
    );
  },
);
