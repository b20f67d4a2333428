import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { MOUNT_TABLE } from '@caulk/node';
import { testScope } from '@caulk/scope/testing';
import { completeConfig } from '@caulk/service';
import { tempDir } from '@caulk/tools/lab';
import { expect, test, vi } from 'vitest';
import { UsageReader } from '../../src/resources/cgroups/usage.js';

const [SANDBOX, MAIN, EXITED] = ['a', 'b', 'c'].map((digit) => digit.repeat(64));
const VIEW = {
  sandboxId: SANDBOX,
  pod: {
    metadata: { name: 'web', namespace: 'shop', uid: '12-34' },
    spec: { containers: [{ name: 'main' }] },
    status: {
      initContainerStatuses: [
        { name: 'init', containerID: `containerd://${EXITED}`, state: { terminated: {} } },
      ],
      containerStatuses: [
        {
          name: 'main',
          image: 'web:1',
          containerID: `containerd://${MAIN}`,
          state: { running: {} },
        },
      ],
    },
  },
};

/** A v2 tree of plain files, and a runtime that knows the sandbox. */
function readerOf(scope, paths, settings = {}) {
  const hostRoot = tempDir(scope);
  const root = join(hostRoot, 'sys/fs/cgroup');
  for (const path of paths) {
    mkdirSync(join(root, path), { recursive: true });
    writeFileSync(join(root, path, 'cgroup.procs'), '7\n');
  }
  const described = {
    [MOUNT_TABLE]: `1 0 0:1 / ${root} rw - cgroup2 cgroup2 rw\n`,
    '/proc/7/net/dev': 'eth0: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16\n',
  };
  const now = {
    ...realEnv.disk.now,
    read: (path) => described[path] ?? realEnv.disk.now.read(path),
  };
  const env = { ...realEnv, disk: { ...realEnv.disk, now } };
  const call = vi.fn(async () => ({ info: { info: '{"image":"pause:3"}' } }));
  const config = completeConfig({ hostRoot, rootDir: hostRoot, ...settings });
  const facts = { imageDirectory: async () => undefined };
  const reader = new UsageReader({ service: { env, config }, runtime: { call }, facts });
  const read = async (...views) =>
    (await reader.read(scope, views)).cgroups.filter(({ labels }) => labels.pod);
  return { call, read };
}

const SLICE = '/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod12_34.slice';

test.for([
  ['systemd', SLICE, (id) => `cri-containerd-${id}.scope`],
  ['cgroupfs', '/kubepods/besteffort/pod12-34', (id) => id],
])(
  "under the %s driver a pod, its sandbox and its container have cAdvisor's labels",
  async ([, pod, nameOf]) => {
    await using scope = testScope();
    const [sandbox, main, exited] = [SANDBOX, MAIN, EXITED].map((id) => `${pod}/${nameOf(id)}`);
    const { read } = readerOf(scope, [pod, sandbox, main, exited]);
    const cgroups = await read(VIEW, VIEW);
    const ofPod = { namespace: 'shop', pod: 'web' };
    expect(cgroups.map(({ labels, interfaces }) => [labels, Object.keys(interfaces)])).toEqual([
      [{ ...ofPod, id: pod, name: '', image: '', container: '' }, []],
      [{ ...ofPod, id: sandbox, name: SANDBOX, image: 'pause:3', container: '' }, ['eth0']],
      [{ ...ofPod, id: main, name: MAIN, image: 'web:1', container: 'main' }, []],
    ]);
  },
);

test('the runtime is asked once about a sandbox, and a failure costs only that sandbox', async () => {
  await using scope = testScope();
  const paths = [SANDBOX, MAIN].map((id) => `/k8s.io/${id}`);
  const { read, call } = readerOf(scope, paths, { cgroupsPerQos: false });
  const idsOf = async (...views) => (await read(...views)).map(({ labels }) => labels.id);
  call.mockRejectedValueOnce(new Error('down'));
  expect(await idsOf(VIEW)).toEqual(paths.slice(1));
  expect([await idsOf(VIEW), await idsOf(VIEW)]).toEqual([paths, paths]);
  expect(call).toHaveBeenCalledTimes(2);
  // What was kept has gone with the pod.
  await idsOf();
  await idsOf(VIEW);
  expect(call).toHaveBeenCalledTimes(3);
});
