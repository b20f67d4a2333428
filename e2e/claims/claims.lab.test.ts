import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from '@caulk/grpc';
import { PodResourcesListerClient } from '@caulk/proto/podresources';
import { testScope } from '@caulk/scope/testing';
import { clusterKubeletConfig, joinNode, startControlPlane } from '@caulk/tools/cluster';
import { DRA_DRIVER, reserveClaim, startDraDriver } from '@caulk/tools/dra';
import { describeWith, startContainerd, startKubelet } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import {
  admin,
  container,
  containerIdOf,
  eventually,
  NEEDS,
  pod,
  PODS,
  POLITE,
  runtimeOf,
} from '../cluster/support.js';
import { startCriProxy } from '../pods/cri-proxy.js';

const rootDir = '/var/lib/kubelet';
const CHECKPOINT = join(rootDir, 'dra_manager_state');
const RESOURCE = '/apis/resource.k8s.io/v1';
const OLD_DRIVER = 'old.caulk.test';
const HEALTH_GATE = 'ResourceHealthStatus';

/** A claim whose name starts with `gpu` has a CDI device for each of two requests. */
const devices = ({ name }) =>
  name.startsWith('gpu')
    ? ['a', 'b'].map((request) => ({
        requestNames: [request],
        deviceName: `${name}-${request}`,
        cdiDeviceIds: [`caulk.test/gpu=${name}-${request}`],
      }))
    : [{}];

describeWith([...NEEDS, 'kubelet'], 'DRA claims', () => {
  test('a node moves from the kubelet to Caulk and back with its claims prepared', async () => {
    await using scope = testScope();
    const [plane, containerd] = await Promise.all([
      startControlPlane(scope, { featureGates: [`${HEALTH_GATE}=true`] }),
      startContainerd(scope),
    ]);
    const lab = admin(scope, plane);
    const proxy = await startCriProxy(scope, containerd);
    const given = new Map();
    proxy.watch('createContainer', ({ config, sandboxConfig }) =>
      given.set(
        sandboxConfig.metadata.name,
        config.CDIDevices.map(({ name }) => name),
      ),
    );
    const driver = await startDraDriver(scope, { rootDir, health: true, devices });
    const old = await startDraDriver(scope, { rootDir, name: OLD_DRIVER, version: 'v1beta1' });
    const kubelet = await startKubelet(scope, {
      containerd: proxy,
      rootDir,
      config: clusterKubeletConfig(plane, { featureGates: { [HEALTH_GATE]: true } }),
      args: [`--kubeconfig=${await plane.nodeKubeconfig('node')}`],
    });
    await eventually(() => [...driver.registrations, ...old.registrations]).toEqual(['', '']);

    const claimUids = new Map();
    const reserve = async (order, { metadata }) =>
      claimUids.set(order.name, await reserveClaim(scope, plane.api, order, metadata));
    /** Bound only once its claims are reserved, as the scheduler does it. */
    const run = async (name, orders, { request = undefined, script = POLITE, ...spec } = {}) => {
      const resourceClaims = orders.map((order, at) => ({
        name: `c${at}`,
        resourceClaimName: order.name,
      }));
      const resources = { claims: [{ name: 'c0', request }] };
      const containers = [container(script, { resources })];
      const made = await lab.create(
        PODS,
        pod(name, {
          schedulerName: 'none',
          hostNetwork: true,
          resourceClaims,
          containers,
          ...spec,
        }),
      );
      for (const order of orders) await reserve(order, made);
      await lab.create(`${PODS}/${name}/binding`, { metadata: { name }, target: { name: 'node' } });
      return made;
    };
    const remove = async (name) => {
      await lab.remove(`${PODS}/${name}`);
      await lab.gone(name);
    };
    const heard = (from = driver) =>
      from.requests.splice(0).map(({ call, claims }) => {
        for (const { name, ...rest } of claims) {
          expect(rest).toEqual({ namespace: 'default', uid: claimUids.get(name) });
        }
        return `${call} ${claims.map(({ name }) => name.replace(/-\d$/, '')).join()}`;
      });
    const podResources = async (podName) => {
      const socket = join(rootDir, 'pod-resources/kubelet.sock');
      await using api = connect(scope, PodResourcesListerClient, socket);
      const { podResources } = await api.call('get', { podName, podNamespace: 'default' });
      return podResources.containers[0].dynamicResources;
    };
    const healthOf = async (name) =>
      (await lab.getPod(name)).status.containerStatuses[0].allocatedResourcesStatus;

    /** Two pods share a claim. The first has another, of two drivers, that no container uses. */
    const life = async (round) => {
      const shared = { name: `gpu-${round}`, devices: [{ request: 'a' }, { request: 'b' }] };
      const both = { name: `both-${round}`, devices: [{}, { driver: OLD_DRIVER }] };
      await run('first', [shared, both]);
      await lab.ready('first');
      await run('second', [shared], { request: 'b' });
      await lab.ready('second');
      await remove('first');
      await remove('second');
      const cdi = ['first', 'second'].map((name) => given.get(name).join().replace(/-\d/g, ''));
      return { v1: heard(), v1beta1: heard(old), cdi };
    };

    await Promise.all([run('kept', [{ name: 'kept' }]), run('dropped', [{ name: 'dropped' }])]);
    const [kept] = await Promise.all(['kept', 'dropped'].map(lab.ready));
    expect(heard().sort()).toEqual(['prepare dropped', 'prepare kept']);
    const underKubelet = await life(1);
    expect(underKubelet).toEqual({
      v1: ['prepare gpu,both', 'unprepare both', 'unprepare gpu'],
      v1beta1: ['prepare both', 'unprepare both'],
      cdi: ['caulk.test/gpu=gpu-a,caulk.test/gpu=gpu-b', 'caulk.test/gpu=gpu-b'],
    });
    const listed = await podResources('kept');
    expect(listed).toHaveLength(1);
    await kubelet.stop();

    await lab.remove(`${PODS}/dropped`, { gracePeriodSeconds: 0 });
    for (const name of [DRA_DRIVER, 'gone.caulk.test']) {
      const pool = { name: 'pool', generation: 1, resourceSliceCount: 1 };
      const spec = { driver: name, nodeName: 'node', pool };
      await lab.create(`${RESOURCE}/resourceslices`, { metadata: { name }, spec });
    }
    const { agent } = await joinNode(scope, plane, {
      containerd: { ...containerd, endpoint: proxy.endpoint },
      rootDir,
    });
    const claims = async () =>
      JSON.parse((await agent.caulk('claims', '-o', 'json')).stdout).claims;
    await eventually(() => driver.holds).toEqual(['kept']);
    await eventually(() => podResources('kept').catch(String)).toEqual(listed);
    expect(heard()).toEqual(['unprepare dropped']);

    driver.report('kept', 'Unhealthy');
    await eventually(() => healthOf('kept')).toEqual([
      {
        name: 'claim:c0',
        resources: [{ resourceID: `${DRA_DRIVER}/pool/kept`, health: 'Unhealthy' }],
      },
    ]);
    expect((await agent.caulk('claims')).stdout.split('\n')[1].split(/ +/)).toEqual([
      'default/kept',
      'prepared',
      DRA_DRIVER,
      'pool/kept(Unhealthy)',
      'kept',
    ]);

    // A runtime with no CDI holds up a pod whose claim has CDI devices.
    const asVersion = (runtimeVersion) =>
      proxy.watch('version', (_, reply) => Object.assign(reply, { runtimeVersion }), 'after');
    const outdated = asVersion('1.6.20');
    await run('no-cdi', [{ name: 'gpu' }]);
    await eventually(async () => (await lab.eventsOf('no-cdi')).join()).toMatch(
      /FailedPrepareDynamicResources: cannot add caulk.test\/gpu=gpu-a, .* has no CDI/,
    );
    await remove('no-cdi');
    expect([given.has('no-cdi'), heard()]).toEqual([false, ['prepare gpu', 'unprepare gpu']]);
    outdated.clear();
    const current = asVersion('1.7.27');
    given.clear();
    expect(await life(2)).toEqual(underKubelet);
    current.clear();

    // A claim from a template, in a pod that ends by itself while its driver cannot unprepare.
    driver.inject('unprepare', { error: 'the device is busy' });
    const resourceClaims = [{ name: 'c0', resourceClaimTemplateName: 'template' }];
    const job = await run('job', [], { script: 'true', restartPolicy: 'Never', resourceClaims });
    await eventually(async () => (await lab.eventsOf('job')).join()).toMatch(/is not created yet/);
    const { name, uid } = job.metadata;
    const ownerReferences = [{ apiVersion: 'v1', kind: 'Pod', name, uid, controller: true }];
    await reserve({ name: 'made' }, job);
    await lab.patch(`${RESOURCE}/namespaces/default/resourceclaims/made`, {
      metadata: { ownerReferences },
    });
    await lab.patch(`${PODS}/job/status`, {
      status: { resourceClaimStatuses: [{ name: 'c0', resourceClaimName: 'made' }] },
    });
    await eventually(claims).toContainEqual(
      expect.objectContaining({ state: 'unpreparing', message: expect.stringMatching(/is busy/) }),
    );
    await eventually(async () => (await lab.getPod('job')).status).toMatchObject({
      phase: 'Running',
      conditions: expect.arrayContaining([
        expect.objectContaining({ type: 'Ready', reason: 'PodCompleted' }),
      ]),
    });
    driver.heal();
    await eventually(async () => (await lab.getPod('job')).status.phase).toBe('Succeeded');
    expect(driver.holds).toEqual(['kept']);

    const slices = async () =>
      (await lab.get(`${RESOURCE}/resourceslices`)).items.map(({ spec }) => spec.driver);
    await eventually(slices).toEqual([DRA_DRIVER]);

    await agent.kill();
    heard();
    writeFileSync(CHECKPOINT, readFileSync(CHECKPOINT, 'utf8').replace('kept', 'kelp'));
    await agent.start();
    await eventually(claims).toMatchObject([{ name: 'kept', state: 'prepared' }]);
    expect(heard()).toEqual(['prepare kept']);
    expect(readdirSync(rootDir).join()).toContain('dra_manager_state.corrupt-');

    await run('later', [{ name: 'kept' }, { name: 'later' }]);
    const later = await lab.ready('later');
    expect(heard()).toEqual(['prepare later']);
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
    expect([driver.connections, old.connections]).toEqual([2, 1]);
    expect(agent.errors()).toEqual([]);
    await agent.stop();

    await kubelet.start();
    await eventually(() => podResources('later').catch(String)).toEqual(listed);
    await lab.remove(`${PODS}/job`);
    const { running } = runtimeOf(scope, containerd);
    expect(await running('kept')).toEqual([containerIdOf(kept)]);
    await remove('kept');
    expect(await running('later')).toEqual([containerIdOf(later)]);
    expect(heard()).toEqual([]);
    await remove('later');
    expect([heard(), driver.holds, old.holds]).toEqual([['unprepare kept,later'], [], []]);
  });
});
