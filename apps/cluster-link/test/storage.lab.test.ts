import { connectBus } from '@caulk/bus';
import * as contracts from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { busAddressFile } from '@caulk/service';
import { CONTROL_PLANE_PROGRAMS, startControlPlane } from '@caulk/tools/cluster';
import {
  addBoundClaim,
  CSI_DRIVERS,
  playAttacher,
  startCsiDriver,
  VOLUME_CLAIMS,
} from '@caulk/tools/csi';
import { caulkCommand, describeWith, spawnOwned, tempDir } from '@caulk/tools/lab';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';

vi.setConfig({ testTimeout: 120_000, hookTimeout: 300_000 });

const NODE = '/api/v1/nodes/node';
const CSI_NODES = '/apis/storage.k8s.io/v1/csinodes';
const NODE_IDS = 'csi.volume.kubernetes.io/nodeid';
const DRIVER = 'a.example';
const KUBELETS = [contracts.uniqueVolumeName(DRIVER, 'old'), 'kubernetes.io/iscsi/old'];
const eventually = (read) => expect.poll(read, { timeout: 60_000, interval: 100 });

// The real plugin-watcher and cluster-link, with the test in the place of those that ask them.
describeWith(['nats-server', ...CONTROL_PLANE_PROGRAMS], 'storage in a cluster', () => {
  let scope, plane, rootDir, bus;
  const get = (path) => plane.api.get(scope, path);
  const create = (path, object) => plane.api.create(scope, path, object);
  const entries = async () => (await get(`${CSI_NODES}/node`)).spec.drivers ?? [];
  const problems = async () =>
    (await bus.request(contracts.healthOf('cluster-link'), null)).problems.join('\n');

  async function podWith(name, spec) {
    await addBoundClaim(scope, plane, name, spec);
    const { metadata } = await create('/api/v1/namespaces/default/pods', {
      metadata: { name },
      spec: {
        nodeName: 'node',
        containers: [{ name, image: 'none', volumeMounts: [{ name: 'data', mountPath: '/d' }] }],
        volumes: [{ name: 'data', persistentVolumeClaim: { claimName: name } }],
      },
    });
    await eventually(async () =>
      JSON.stringify(await bus.fetch(contracts.scheduledPodsSnapshot)),
    ).toContain(metadata.uid);
    const read = () =>
      bus.request(contracts.readVolumeClaim, { podUid: metadata.uid, volume: 'data' });
    return { pod: metadata, read };
  }

  beforeAll(async () => {
    scope = testScope();
    rootDir = tempDir(scope, '/run');
    plane = await startControlPlane(scope, { volumes: true });
    // As a kubelet has left them.
    const { metadata } = await create('/api/v1/nodes', {
      metadata: { name: 'node', labels: { 'example.com/rack': 'r1' } },
      status: { volumesInUse: KUBELETS },
    });
    await create(CSI_NODES, {
      metadata: {
        name: 'node',
        annotations: { 'storage.alpha.kubernetes.io/migrated-plugins': 'kubernetes.io/aws-ebs' },
        ownerReferences: [{ apiVersion: 'v1', kind: 'Node', name: 'node', uid: metadata.uid }],
      },
      spec: { drivers: [{ name: DRIVER, nodeID: 'before' }] },
    });
    const flags = ['--root-dir', rootDir, '--hostname-override', 'node'];
    flags.push('--kubeconfig', await plane.nodeKubeconfig('node'));
    await Promise.all(
      ['broker', 'plugin-watcher', 'cluster-link'].map((part) =>
        spawnOwned(scope, caulkCommand(), ['run', part, ...flags]).waitForOutput('is ready'),
      ),
    );
    const { url } = await busAddressFile(realEnv, rootDir).read();
    const namespace = contracts.busNamespace('node');
    bus = await connectBus(scope, { url, name: 'volume-manager', namespace });
  });
  afterAll(() => scope.close());

  test("the CSINode and the Node follow the drivers, and one's bad answer stops no other", async () => {
    await eventually(async () => (await get(`${CSI_NODES}/node`)).metadata.annotations).toBeFalsy();
    expect(await entries()).toMatchObject([{ name: DRIVER, nodeID: 'before' }]);
    {
      await using drivers = scope.child('drivers');
      const start = (name, topology, more = {}) =>
        startCsiDriver(drivers, { rootDir, name, nodeId: `id-${name}`, topology, ...more });
      await start('collides.example', { 'example.com/rack': 'r2' });
      await start('forbidden.example', { 'node-role.kubernetes.io/disk': 'yes' });
      await start(DRIVER, { 'example.com/zone': 'z', 'example.com/rack': 'r1' }, { maxVolumes: 7 });
      await eventually(entries).toEqual([
        {
          name: DRIVER,
          nodeID: `id-${DRIVER}`,
          topologyKeys: ['example.com/rack', 'example.com/zone'],
          allocatable: { count: 7 },
        },
      ]);
      const { annotations, labels } = (await get(NODE)).metadata;
      expect(annotations[NODE_IDS]).toBe(`{"${DRIVER}":"id-${DRIVER}"}`);
      expect(labels).toMatchObject({ 'example.com/rack': 'r1', 'example.com/zone': 'z' });
      await eventually(problems).toMatch(/collides.example is left out.*value collision/);
      await eventually(problems).toMatch(/forbidden.example is left out.*not allowed/);
    }
    await eventually(entries).toEqual([]);
    await eventually(async () => (await get(NODE)).metadata.annotations).not.toHaveProperty([
      NODE_IDS,
    ]);
    expect((await get(NODE)).metadata.labels).toHaveProperty(['example.com/zone']);
    await eventually(problems).not.toContain('CSINode');
  });

  test('a volume is in use before it counts as attached, and silence frees none', async () => {
    const inUse = async () => (await get(NODE)).status.volumesInUse;
    expect(await inUse()).toEqual(KUBELETS);
    await using test = scope.child('test');
    let attach;
    const allowed = new Promise((resolve) => (attach = resolve));
    playAttacher(test, plane, () => allowed);
    const volume = { driver: DRIVER, volumeHandle: 'h/1' };
    const name = contracts.uniqueVolumeName(DRIVER, 'h/1');
    await podWith('attached', { csi: volume });
    let volumes = [{ name, needsAttachment: true }, { name: KUBELETS[0] }];
    const shared = bus.share(test, contracts.volumesInUseSnapshot, () => ({
      volumes,
      incomplete: false,
    }));
    bus.announce();
    await eventually(inUse).toEqual([name, ...KUBELETS]);

    const ask = () => bus.request(contracts.awaitAttachment, volume, { timeoutMs: 30_000 });
    const first = ask();
    attach();
    let answer = await first;
    while (answer.outcome === 'waiting') answer = await ask();
    expect(answer.publishContext).toEqual({ attached: 'pv-attached' });

    volumes = [];
    shared.changed();
    await eventually(inUse).toEqual([KUBELETS[1]]);
    expect((await get(NODE)).status.volumesAttached).toMatchObject([{ name }]);
  });

  test("a claim's volume, Secret and CSIDriver are read, and its expansion is written", async () => {
    await create(CSI_DRIVERS, { metadata: { name: 'b.example' }, spec: { attachRequired: false } });
    const stringData = { key: 'sésame' };
    await create('/api/v1/namespaces/default/secrets', { metadata: { name: 's' }, stringData });
    const ref = { namespace: 'default', name: 's' };
    const csi = { driver: 'b.example', volumeHandle: 'h', nodeStageSecretRef: ref };
    const { pod, read } = await podWith('grows', { csi, mountOptions: ['noatime'] });
    const { volume } = await read();
    expect(volume).toMatchObject({ source: { kind: 'csi', ...csi }, mountOptions: ['noatime'] });
    expect(await bus.request(contracts.readVolumeSecret, ref)).toEqual({ data: stringData });
    const { spec } = await bus.request(contracts.readCsiDriver, { name: 'b.example' });
    expect(spec.attachRequired).toBe(false);
    const readVolume = (name) => bus.request(contracts.readPersistentVolume, { name });
    expect([await readVolume('pv-grows'), await readVolume('other')]).toEqual([{ volume }, {}]);

    const path = `${VOLUME_CLAIMS}/grows`;
    const conditions = ['FileSystemResizePending', 'Other'].map((type) => ({
      type,
      status: 'True',
    }));
    const status = { conditions, allocatedResourceStatuses: { storage: 'NodeResizePending' } };
    await plane.api.patch(scope, `${path}/status`, { status });
    const { claim } = await read();
    const record = (resize) => bus.request(contracts.recordResize, { claim, resize });
    await record({ step: 'begun' });
    expect((await read()).claim.resizeStatus).toBe('NodeResizeInProgress');
    await expect(record({ step: 'begun' })).rejects.toThrow('has been modified');
    await record({ step: 'failed', message: 'too large', infeasible: true });
    expect((await read()).claim.resizeStatus).toBe('NodeResizeInfeasible');
    await record({ step: 'finished', capacity: '2Gi' });
    const after = (await get(path)).status;
    expect(after).toMatchObject({ capacity: { storage: '2Gi' }, conditions: [{ type: 'Other' }] });
    expect(after).not.toHaveProperty('allocatedResourceStatuses');

    const about = { pod, claim, volume: 'pv-grows', kind: 'csi', path: '/p', capacity: '2Gi' };
    bus.publish(contracts.volumeExpanded, about);
    const events =
      '/api/v1/namespaces/default/events?fieldSelector=reason=FileSystemResizeSuccessful';
    await eventually(async () =>
      (await get(events)).items.map(({ involvedObject }) => involvedObject.uid).sort(),
    ).toEqual([pod.uid, claim.uid].sort());
  });

  test('an in-tree source, and a volume of another node, are refused by name', async () => {
    const iscsi = { targetPortal: '127.0.0.1', iqn: 'iqn.2001-04.com.example:disk', lun: 0 };
    await expect((await podWith('in-tree', { iscsi })).read()).rejects.toThrow('source iscsi');
    const matchExpressions = [{ key: 'example.com/rack', operator: 'In', values: ['r2'] }];
    const nodeAffinity = { required: { nodeSelectorTerms: [{ matchExpressions }] } };
    const { read } = await podWith('far', { local: { path: '/far' }, nodeAffinity });
    await expect(read()).rejects.toThrow('NodeAffinity check failed for volume "pv-far"');
    await plane.api.patch(scope, NODE, { metadata: { labels: { 'example.com/rack': 'r2' } } });
    expect((await read()).volume.source).toEqual({ kind: 'local', path: '/far' });

    const { census } = await bus.request(contracts.inspectionOf('cluster-link'), null);
    expect(JSON.stringify(census)).not.toMatch(/attachment-wait|"stuck"/);
  });

  test('a new Node of the name gets a CSINode of its own', async () => {
    await plane.api.delete(scope, NODE, { propagationPolicy: 'Orphan' });
    await eventually(() => get(NODE).catch(({ code }) => code)).toBe(404);
    const { metadata } = await create('/api/v1/nodes', { metadata: { name: 'node' } });
    await eventually(
      async () => (await get(`${CSI_NODES}/node`)).metadata.ownerReferences,
    ).toMatchObject([{ uid: metadata.uid }]);
  });
});
