import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startContainerd, startSystemd } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { sweep } from '../../src/resources/sweep.js';
import { RuntimeFacts } from '../../src/runtime/facts.js';
import { hostWith, podWith } from './support.js';

const V2 = existsSync('/sys/fs/cgroup/cgroup.controllers');

const resources = { requests: { cpu: '250m' }, limits: { cpu: '500m', memory: '64Mi' } };
const burstable = (uid) => podWith({}, { resources }, { name: uid, uid });
const cgroupsNamed = (pattern) =>
  execFileSync('find', ['/sys/fs/cgroup', '-name', pattern], { encoding: 'utf8' });

function limitsOf(path) {
  const files = V2
    ? ['cpu.weight', 'cpu.max', 'memory.max', 'pids.max']
    : ['cpu.shares', 'cpu.cfs_quota_us', 'memory.limit_in_bytes', 'pids.max'];
  return files.map((file) =>
    parseInt(
      readFileSync(join('/sys/fs/cgroup', V2 ? '' : file.split('.')[0], path, file), 'utf8'),
    ),
  );
}

async function checkPodCgroup(scope, cgroupDriver, path, whileRunning = async () => {}) {
  const containerd = await startContainerd(scope, { systemdCgroup: cgroupDriver === 'systemd' });
  const {
    service,
    resources: held,
    restart,
    runtime,
    prepare,
    start,
  } = hostWith(scope, {
    containerRuntimeEndpoint: containerd.endpoint,
    cgroupsPerQos: true,
    podPidsLimit: 99,
  });
  const [pod, other] = [burstable('a-1'), burstable('b-2')];
  const classWeight = () => limitsOf(join(path, '..'))[0];
  await Promise.all([prepare(pod), prepare(other)]);
  const { podSandboxId, containerId } = await start(pod);
  await whileRunning();
  expect(limitsOf(path)).toEqual([V2 ? 10 : 256, 50_000, 64 * 1024 * 1024, 99]);
  expect(cgroupsNamed(`*${containerId}*`)).toContain(`${path}/`);
  expect(classWeight()).toBe(V2 ? 20 : 512);

  await runtime.call('stopPodSandbox', { podSandboxId });
  await held.release(scope, pod.metadata.uid, 'logs');
  expect([cgroupsNamed('*poda?1*'), classWeight()]).toEqual(['', V2 ? 10 : 256]);
  await sweep(scope, service, restart(), () => false);
  expect(cgroupsNamed('*podb?2*')).toBe('');
}

describeWith(['containerd'], 'with containerd', () => {
  test('the cgroupfs driver limits a pod, weighs its class and leaves nothing', async () => {
    await using scope = testScope();
    await checkPodCgroup(scope, 'cgroupfs', '/kubepods/burstable/poda-1');
  });

  test('a container does not start without what the runtime cannot give it', async () => {
    await using scope = testScope();
    const { endpoint } = await startContainerd(scope);
    const { service, prepare, configure, runtime } = hostWith(scope, {
      containerRuntimeEndpoint: endpoint,
    });
    const { runtimeVersion } = await runtime.call('version', { version: '' });
    const outcome = (work) =>
      work.then(
        () => 'given',
        ({ reason, message }) => `${reason}: ${message}`,
      );
    const expected = (text) => (/^v?1\./.test(runtimeVersion) ? text : 'given');
    const pod = podWith(
      { volumes: [{ name: 'v', emptyDir: {} }] },
      {
        volumeMounts: [
          { name: 'v', mountPath: '/v', readOnly: true, recursiveReadOnly: 'Enabled' },
        ],
      },
    );
    const plain = podWith({}, { resources: { limits: { 'a.test/gpu': 1 } } });
    const withDevices = (more) => {
      const devices = [{ resource: 'a.test/gpu', ids: ['0'] }];
      const given = {
        name: 'main',
        devices,
        envs: [],
        mounts: [],
        deviceNodes: [],
        cdiDevices: [],
        ...more,
      };
      service.bus.request = async ({ name }) => ({
        outcome: name === 'allocate' ? 'allocated' : 'ready',
        containers: [given],
      });
      return prepare(plain).then(() => configure(plain));
    };
    await prepare(pod);

    expect(await outcome(withDevices({ cdiDevices: ['a.test/gpu=0'] }))).toMatch(
      expected(/ConfigError: .*gpu=0.*CDI/),
    );
    const annotations = { 'cdi.k8s.io/plugin_1': 'a.test/gpu=1,a.test/gpu=2' };
    expect(await outcome(withDevices({ annotations }))).toMatch(
      expected(/ConfigError: .*gpu=1, .*gpu=2.*CDI/),
    );
    expect(await outcome(configure(pod))).toMatch(expected('recursively read-only'));
    expect((await new RuntimeFacts(runtime).version()).hasStrictGroups).toBe(
      !/^v?1\./.test(runtimeVersion),
    );
  });

  test("recursiveReadOnly asks about the sandbox's handler, whatever its RuntimeClass is called", async () => {
    await using scope = testScope();
    const { prepare, configure, runtime } = hostWith(scope);
    // This containerd is too old to list its handlers.
    const runtimeHandlers = [{ name: 'crun', features: { recursiveReadOnlyMounts: true } }];
    runtime.call = async () => ({ runtimeHandlers });
    const volumeMounts = [
      { name: 'v', mountPath: '/v', readOnly: true, recursiveReadOnly: 'Enabled' },
    ];
    const pod = podWith(
      { runtimeClassName: 'fast', volumes: [{ name: 'v', emptyDir: {} }] },
      { volumeMounts },
    );
    await prepare(pod);
    expect((await configure(pod, { runtimeHandler: 'crun' })).mounts[0].recursiveReadOnly).toBe(
      true,
    );
  });

  test('the systemd driver without systemd says so', async () => {
    await using scope = testScope();
    const { endpoint } = await startContainerd(scope, { systemdCgroup: true });
    const settings = {
      containerRuntimeEndpoint: endpoint,
      cgroupsPerQos: true,
    };
    const { remove, prepare, directory } = hostWith(scope, settings);
    await expect(prepare(podWith())).rejects.toMatchObject({
      reason: 'FailedCreatePodContainer',
      message: expect.stringContaining('needs systemd running'),
    });
    await remove(podWith());
    expect(readdirSync(join(directory, 'pods'))).toEqual([]);
  });
});

describeWith(['containerd', 'systemd', 'systemctl'], 'with systemd', () => {
  test('a pod has a slice whose limits outlast a reload', async () => {
    await using scope = testScope();
    const systemctl = await startSystemd(scope);
    const slice = 'kubepods-burstable-poda_1.slice';
    await checkPodCgroup(
      scope,
      'systemd',
      `/kubepods.slice/kubepods-burstable.slice/${slice}`,
      async () => {
        await systemctl('daemon-reload');
        expect(await systemctl('show', '--value', '-pTasksMax', slice)).toBe('99\n');
      },
    );
    expect(await systemctl('list-units', '--plain', '--no-legend', '*-pod*')).toBe('');
  });
});
