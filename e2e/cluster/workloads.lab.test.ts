import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { addNetwork, joinNode, startControlPlane } from '@caulk/tools/cluster';
import {
  describeWith,
  EXTRA_RUNTIME_HANDLER,
  NODE_IP,
  REPOSITORY,
  runOk,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import {
  admin,
  APPS,
  conditionOf,
  container,
  containerIdOf,
  eventually,
  filesOfPods,
  isReady,
  linesOf,
  NEEDS,
  pod,
  PODS,
  POLITE,
  runtimeOf,
  shared,
  STUBBORN,
  workload,
} from './support.js';

const NODE = '/api/v1/nodes/node';

describeWith(NEEDS, 'a node in a cluster', () => {
  const lab = shared(async (scope) => {
    const plane = await startControlPlane(scope);
    const node = await joinNode(scope, plane, {
      args: ['--node-labels=rack=7', '--system-reserved=cpu=100m,memory=64Mi'],
    });
    const cluster = admin(scope, plane);
    await cluster.nodeIsReady();
    return { plane, ...node, ...cluster, ...runtimeOf(scope, node.containerd) };
  });

  test('has a Node with its reservations taken off, and a Lease', async () => {
    const { metadata, status } = await lab.getNode();
    expect(metadata.labels).toMatchObject({ rack: '7', 'kubernetes.io/os': 'linux' });
    expect(status.addresses).toEqual([
      { type: 'InternalIP', address: NODE_IP },
      { type: 'Hostname', address: 'node' },
    ]);
    expect(status.allocatable.cpu).toBe(`${status.capacity.cpu * 1000 - 100}m`);
    expect(parseInt(status.capacity.memory) - parseInt(status.allocatable.memory)).toBe(
      (64 + 100) * 1024,
    );
    expect(status.nodeInfo.containerRuntimeVersion).toMatch(/^containerd:\/\/\d/);
    await eventually(() =>
      lab.get('/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node'),
    ).toMatchObject({
      metadata: { ownerReferences: [{ uid: metadata.uid }] },
      spec: { holderIdentity: 'node', leaseDurationSeconds: 40 },
    });
  });

  test('a device plugin in a DaemonSet registers, and the scheduler places a pod on its device', async () => {
    await using scope = testScope();
    const directory = tempDir(scope);
    await runOk(scope, join(REPOSITORY, 'node_modules/.bin/esbuild'), [
      join(import.meta.dirname, 'device-plugin.ts'),
      ...['--bundle', '--platform=node', '--format=esm', '--target=node20'],
      "--banner:js=import {createRequire as r} from 'node:module'; const require = r(import.meta.url);",
      ...['--conditions=@caulk/source', `--outfile=${directory}/plugin.mjs`],
    ]);
    // With no registry there is no Node.js image, so the container borrows the machine's.
    const mounts = [
      ['/var/lib/kubelet/device-plugins', join(lab.agent.rootDir, 'device-plugins'), false],
      ['/plugin', directory, true],
      // With the libraries that a build may have beside it.
      ['/node', join(process.execPath, '../..'), true],
      ...['/lib', '/lib64', '/usr/lib'].filter(existsSync).map((path) => [path, path, true]),
    ];
    const limits = { 'example.com/widget': 1 };
    const user = container(`echo got $WIDGETS; ${POLITE}`, { resources: { limits } });
    await lab.create(PODS, pod('user', { containers: [user] }));
    await eventually(async () =>
      conditionOf(await lab.getPod('user'), 'PodScheduled'),
    ).toMatchObject({
      reason: 'Unschedulable',
    });

    const volumeMounts = mounts.map(([mountPath, , readOnly], at) => ({
      name: `v${at}`,
      mountPath,
      readOnly,
    }));
    const plugin = workload('plugin', {
      containers: [container('exec /node/bin/node /plugin/plugin.mjs', { volumeMounts })],
      volumes: mounts.map(([, path], at) => ({ name: `v${at}`, hostPath: { path } })),
    });
    await lab.create(`${APPS}/daemonsets`, plugin);
    await lab.ready('user');
    expect(await lab.kubectl('logs user')).toMatch(/^got w[01]\n$/);
    const widgets = async () => (await lab.getNode()).status.allocatable['example.com/widget'];
    expect(await widgets()).toBe('2');

    await lab.remove(`${APPS}/daemonsets/plugin`);
    await eventually(widgets).toBe('0');
    await lab.remove(`${PODS}/user`);
    await eventually(() => lab.podsOf()).toEqual([]);
  });

  test('a Job completes, and one that fails says why', async () => {
    const jobs = '/apis/batch/v1/namespaces/default/jobs';
    const job = (name, script, spec) => ({
      metadata: { name },
      spec: {
        template: {
          metadata: { labels: { app: name } },
          spec: { restartPolicy: 'Never', containers: [container(script)] },
        },
        ...spec,
      },
    });
    await lab.create(jobs, job('good', 'echo done', { completions: 2, parallelism: 2 }));
    await lab.create(jobs, job('bad', 'exit 3', { backoffLimit: 0 }));
    await eventually(async () =>
      conditionOf(await lab.get(`${jobs}/good`), 'Complete'),
    ).toBeDefined();
    await eventually(async () => conditionOf(await lab.get(`${jobs}/bad`), 'Failed')).toBeDefined();
    const [failed] = await lab.podsOf('bad');
    expect(failed.status.containerStatuses[0].state.terminated.exitCode).toBe(3);
    expect(await lab.kubectl('logs job/good')).toBe('done\n');
    for (const name of ['good', 'bad']) {
      await lab.remove(`${jobs}/${name}`, { propagationPolicy: 'Background' });
    }
    await eventually(lab.sandboxes).toEqual([]);
  });

  test('a pod that does not fit fails, and one that needs too much of Caulk is told so', async () => {
    await lab.patch(`${NODE}/status`, { status: { capacity: { 'example.com/seat': '1' } } });
    const bound = (name, spec) => lab.create(PODS, pod(name, { nodeName: 'node', ...spec }));
    const asking = (limits) => ({ containers: [container(POLITE, { resources: { limits } })] });
    await eventually(async () => (await lab.getNode()).status.allocatable['example.com/seat']).toBe(
      '1',
    );
    await lab.create(PODS, pod('seated', asking({ 'example.com/seat': 1 })));
    await lab.ready('seated');
    const misfits = {
      'OutOfexample.com/seat': asking({ 'example.com/seat': 1 }),
      OutOfcpu: asking({ cpu: 10_000 }),
      NodeAffinity: { nodeSelector: { rack: '8' } },
    };
    for (const [at, [reason, spec]] of Object.entries(misfits).entries()) {
      await bound(`misfit-${at}`, spec);
      await eventually(() => lab.getPod(`misfit-${at}`)).toMatchObject({
        status: { phase: 'Failed', reason },
      });
    }
    await bound('claims', { volumes: [{ name: 'data', rbd: { monitors: ['ceph'], image: 'i' } }] });
    await eventually(() => lab.eventsOf('claims')).toContainEqual(
      expect.stringMatching(/^Unsupported: spec.volumes\[0\].rbd is not supported/),
    );
    expect(await lab.sandboxes()).toEqual(['seated']);
    await lab.remove(PODS);
    await eventually(() => lab.podsOf()).toEqual([]);
  });

  test('a pod follows its RuntimeClass, its readiness gate and a new image', async () => {
    const runtimeClass = { metadata: { name: 'special' }, handler: EXTRA_RUNTIME_HANDLER };
    await lab.create('/apis/node.k8s.io/v1/runtimeclasses', runtimeClass);
    const containers = [container(), container(POLITE, { name: 'other' })];
    const readinessGates = [{ conditionType: 'example.com/open' }];
    await lab.create(PODS, pod('app', { runtimeClassName: 'special', containers, readinessGates }));
    await eventually(async () => conditionOf(await lab.getPod('app'), 'Ready')?.reason).toBe(
      'ReadinessGatesNotReady',
    );
    const conditions = [{ type: 'example.com/open', status: 'True' }];
    await lab.patch(`${PODS}/app/status`, { status: { conditions } });
    const [, other] = (await lab.ready('app')).status.containerStatuses;

    const image = 'localhost/pause:1';
    await lab.patch(`${PODS}/app`, { spec: { containers: [{ name: 'main', image }] } });
    await eventually(async () => (await lab.getPod('app')).status.containerStatuses).toMatchObject([
      { restartCount: 1, ready: true, lastState: { terminated: { exitCode: 0 } } },
      { restartCount: 0, containerID: other.containerID },
    ]);
    expect(conditionOf(await lab.getPod('app'), 'example.com/open').status).toBe('True');
    await eventually(() => lab.eventsOf('app')).toEqual(
      expect.arrayContaining([
        'Started: Started container main',
        expect.stringMatching(/^Killing/),
      ]),
    );
    await lab.remove(`${PODS}/app`);
    await lab.gone('app');
  });

  test('a grace period can be shortened, and a force delete still stops the pod', async () => {
    const spec = { containers: [container(STUBBORN)], terminationGracePeriodSeconds: 600 };
    await lab.create(PODS, pod('slow', spec, { finalizers: ['example.com/hold'] }));
    await lab.create(PODS, pod('forced', spec));
    await Promise.all(['slow', 'forced'].map(lab.ready));
    await lab.remove(`${PODS}/slow`);
    await eventually(() => lab.eventsOf('slow')).toContainEqual(expect.stringMatching(/^Killing/));
    expect(await lab.running('slow')).toHaveLength(1);

    await lab.remove(`${PODS}/slow`, { gracePeriodSeconds: 1 });
    await lab.remove(`${PODS}/forced`, { gracePeriodSeconds: 0 });
    await eventually(() => lab.getPod('slow')).toMatchObject({
      metadata: { deletionGracePeriodSeconds: 0 },
      status: {
        phase: 'Failed',
        containerStatuses: [{ state: { terminated: { exitCode: 137 } } }],
      },
    });
    await lab.patch(`${PODS}/slow`, { metadata: { finalizers: null } });
    await eventually(lab.sandboxes).toEqual([]);
  });

  test('a static pod keeps its mirror through a slow preStop hook, and its successor waits', async () => {
    await using scope = testScope();
    const directory = tempDir(scope);
    const hook = 'echo hook >> /j/journal; until [ -e /j/release ]; do sleep 0.1; done';
    const version = (name) =>
      pod('web', {
        terminationGracePeriodSeconds: 600,
        containers: [
          container(
            `trap 'echo ${name}-down >> /j/journal; exit' TERM; echo ${name}-up >> /j/journal; sleep 9999 & wait`,
            {
              lifecycle: { preStop: { exec: { command: ['sh', '-c', hook] } } },
              volumeMounts: [{ name: 'j', mountPath: '/j' }],
            },
          ),
        ],
        volumes: [{ name: 'j', hostPath: { path: directory } }],
      });
    const journal = () => linesOf(join(directory, 'journal'));
    lab.agent.writeManifest('web', version('old'));
    const first = await lab.ready('web-node');

    await lab.remove(`${PODS}/web-node`);
    await eventually(
      async () => (await lab.getPod('web-node'))?.metadata.uid ?? first.metadata.uid,
    ).not.toBe(first.metadata.uid);
    const mirror = await lab.ready('web-node');
    expect(containerIdOf(mirror)).toBe(containerIdOf(first));

    lab.agent.writeManifest('web', version('new'));
    await eventually(journal).toEqual(['old-up', 'hook']);
    await eventually(() => lab.eventsOf('web-node')).toContainEqual(
      expect.stringMatching(/^WaitingForPredecessor/),
    );
    await scope.sleep(1_500);
    expect(await lab.getPod('web-node')).toMatchObject({
      metadata: { uid: mirror.metadata.uid },
      status: { phase: 'Running' },
    });
    expect(await lab.running('web-node')).toEqual([containerIdOf(first)]);

    writeFileSync(join(directory, 'release'), '');
    await eventually(journal).toEqual(['old-up', 'hook', 'old-down', 'new-up']);
    await eventually(() => lab.running('web-node')).toHaveLength(1);
    await eventually(async () => containerIdOf(await lab.getPod('web-node'))).toBe(
      (await lab.running('web-node'))[0],
    );

    rmSync(join(directory, 'release'));
    lab.agent.removeManifest('web');
    await eventually(() => journal().at(-1)).toBe('hook');
    await scope.sleep(1_000);
    expect(await lab.getPod('web-node')).toMatchObject({ status: { phase: 'Running' } });
    writeFileSync(join(directory, 'release'), '');
    await lab.gone('web-node');
    expect(await lab.running('web-node')).toEqual([]);
  });

  test('two nodes share a Deployment, which rolls, and kubectl drain empties one', async () => {
    await using scope = testScope();
    const network = await addNetwork(scope, 2);
    const second = await joinNode(scope, lab.plane, { name: 'second', network });
    await eventually(() => lab.getNode('second')).toSatisfy(
      (node) => isReady(node) && !node.spec.taints,
    );
    const spread = {
      maxSkew: 1,
      topologyKey: 'kubernetes.io/hostname',
      whenUnsatisfiable: 'DoNotSchedule',
      nodeTaintsPolicy: 'Honor',
      labelSelector: { matchLabels: { app: 'web' } },
      matchLabelKeys: ['pod-template-hash'],
    };
    const deployment = workload('web', { topologySpreadConstraints: [spread] }, { replicas: 2 });
    await lab.create(`${APPS}/deployments`, deployment);
    const placed = async () =>
      (await lab.podsOf('web')).map((each) => isReady(each) && each.status.hostIP).sort();
    await eventually(placed).toEqual([NODE_IP, network.ip]);
    const before = await lab.podsOf('web');

    await lab.kubectl('set env deployment/web VERSION=2');
    await lab.kubectl('rollout status deployment/web');
    await eventually(placed).toEqual([NODE_IP, network.ip]);
    for (const { metadata } of await lab.podsOf('web')) {
      expect(before.map((each) => each.metadata.uid)).not.toContain(metadata.uid);
      expect(await lab.kubectl(`exec ${metadata.name} -- env`)).toContain('VERSION=2');
    }

    expect(await lab.kubectl('drain second')).toContain('node/second drained');
    await eventually(placed).toEqual([NODE_IP, NODE_IP]);
    await eventually(runtimeOf(scope, second.containerd).sandboxes).toEqual([]);
    await lab.remove(`${APPS}/deployments/web`);
    await eventually(lab.sandboxes).toEqual([]);
    for (const { agent } of [lab, second]) {
      await eventually(() => filesOfPods(agent)).toEqual([]);
      expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
    }
  });
});
