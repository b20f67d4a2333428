import { GUEST_IP } from '@caulk/tools/vm';
import { expect, test } from 'vitest';
import { addLocalVolume, container, pod, PODS, POLITE } from '../cluster/support.js';
import { eventually, GUEST, installScript, REDIS_IMAGE } from './guest.js';

const HAS_CONTAINERD_2 = GUEST.containerd.startsWith('2.');

const CLAIMS = '/api/v1/namespaces/default/persistentvolumeclaims';
const CDI_SPEC = {
  cdiVersion: '0.5.0',
  kind: 'example.com/widget',
  devices: [
    {
      name: 'w0',
      containerEdits: {
        env: ['WIDGET=w0'],
        deviceNodes: [{ path: '/dev/widget', hostPath: '/dev/zero' }],
      },
    },
  ],
};
const PROFILE = `profile no-secrets flags=(attach_disconnected) {
  file, signal, unix, capability, network,
  deny /tmp/secret w,
}`;

/** What the sandbox's kernel, cgroups or runtime cannot do. */
export function featureTests(lab) {
  const remove = async (name) => {
    await lab.remove(`${PODS}/${name}`);
    await eventually(() => lab.getPod(name)).toBeUndefined();
  };
  /** Runs a script as a pod's only work, and resolves to what it has printed. */
  const outputOf = async (name, script, more = {}, spec = {}) => {
    await lab.create(
      PODS,
      pod(name, {
        restartPolicy: 'Never',
        containers: [container(`exec 2>&1; ${script}; true`, more)],
        ...spec,
      }),
    );
    await eventually(async () => (await lab.getPod(name)).status.phase).toMatch(/Succeeded|Failed/);
    const printed = await lab.kubectl(`logs ${name}`);
    await remove(name);
    return printed.trim().split('\n');
  };
  /** With an older runtime, the pod must say what it lacks, and not run without it. */
  const expectRefused = async (name, more, spec, cause) => {
    await lab.create(
      PODS,
      pod(name, { nodeName: 'node', containers: [container(POLITE, more)], ...spec }),
    );
    await eventually(() => lab.eventsOf(name)).toContainEqual(expect.stringMatching(cause));
    expect((await lab.getPod(name)).status.containerStatuses?.[0].state.running).toBeUndefined();
    await remove(name);
  };
  const mounting = (more = {}) => ({ volumeMounts: [{ name: 'v', mountPath: '/v', ...more }] });

  test('gives a device by its CDI name', async () => {
    const directory = await installScript(lab.scope, lab.vm, 'cdi-plugin');
    await lab.vm.write('/etc/cdi/widget.json', JSON.stringify(CDI_SPEC));
    await lab.vm.sh(`systemd-run --unit widget node ${directory}/cdi-plugin.js`);
    const resources = { limits: { 'example.com/widget': 1 } };
    expect(await outputOf('cdi', 'echo $WIDGET; stat -c %t:%T /dev/widget', { resources })).toEqual(
      ['w0', '1:5'],
    );
    await lab.vm.sh('systemctl stop widget');
  });

  test('gives a pod a user namespace of its own', async () => {
    const spec = { hostUsers: false, volumes: [{ name: 'v', emptyDir: {} }] };
    if (!HAS_CONTAINERD_2)
      return expectRefused('userns', mounting(), spec, /user namespace|hostUsers/);
    const [map, owner] = await outputOf(
      'userns',
      'cat /proc/self/uid_map; touch /v/f; stat -c %u /v/f',
      mounting(),
      spec,
    );
    expect([map.trim().split(/\s+/), owner]).toEqual([['0', '65536', '65536'], '0']);
  });

  test("gives a Burstable container its share of swap, within the pod's own limit", async () => {
    const [memory, swap] = (await lab.vm.sh("awk '/^(Mem|Swap)Total/ {print $2}' /proc/meminfo"))
      .split('\n')
      .map(Number);
    const resources = { requests: { memory: '256Mi' } };
    const spec = { resources: { limits: { memory: '512Mi' } } };
    const [share, limit] = await outputOf(
      'swap',
      'cd /sys/fs/cgroup; cat memory.swap.max memory.max',
      { resources },
      spec,
    );
    // The kernel counts whole pages.
    expect(Math.abs(share - (256 * 2 ** 20 * swap) / memory)).toBeLessThan(4096);
    expect(limit).toBe(String(512 * 2 ** 20));
    expect(await outputOf('no-swap', 'cat /sys/fs/cgroup/memory.swap.max')).toEqual(['0']);
  });

  test('resizes a container and its slice in place, for good', async () => {
    const amounts = (memory, cpu) => ({
      requests: { memory: '32Mi', cpu: '10m' },
      limits: { memory, cpu },
    });
    await lab.create(
      PODS,
      pod('resized', { containers: [container(POLITE, { resources: amounts('64Mi', '500m') })] }),
    );
    const { metadata, status } = await lab.ready('resized');
    await lab.patch(`${PODS}/resized/resize`, {
      spec: { containers: [{ name: 'main', resources: amounts('96Mi', '700m') }] },
    });
    await eventually(
      async () => (await lab.getPod('resized')).status.containerStatuses[0].resources.limits,
    ).toEqual({ memory: '96Mi', cpu: '700m' });
    const slice = `/sys/fs/cgroup/kubepods.slice/*/*-pod${metadata.uid.replaceAll('-', '_')}.slice`;
    const scope = `${slice}/*${status.containerStatuses[0].containerID.split('//')[1]}.scope`;
    // A reload puts back whatever systemd believes.
    const limits = await lab.vm.sh(
      `systemctl daemon-reload; cat ${slice}/{memory,cpu}.max ${scope}/{memory,cpu}.max`,
    );
    expect(limits).toBe(
      Array(2)
        .fill(`${96 * 2 ** 20}\n70000 100000`)
        .join('\n'),
    );
    await remove('resized');
  });

  test('evicts the pod that takes the memory, and no other', async () => {
    const volumes = [{ name: 'v', emptyDir: { medium: 'Memory', sizeLimit: '2Gi' } }];
    const fill = container(`dd if=/dev/zero of=/v/f bs=1M count=1600; ${POLITE}`, mounting());
    await lab.create(PODS, pod('greedy', { containers: [fill], volumes }));
    await eventually(async () => (await lab.getPod('greedy')).status).toMatchObject({
      phase: 'Failed',
      reason: 'Evicted',
      message: expect.stringContaining('low on resource: memory'),
    });
    await remove('greedy');
    await eventually(async () => (await lab.getNode()).spec.taints).toBeUndefined();
    expect((await lab.getPod('db-0')).status.containerStatuses).toMatchObject([
      { ready: true, restartCount: 0 },
    ]);
  });

  test('mounts an NFS export, and takes it down', async () => {
    await lab.vm
      .sh(`mkdir /srv/nfs; echo '/srv/nfs *(rw,no_root_squash,no_subtree_check)' >/etc/exports
      printf '[nfsd]\\ngrace-time=10\\n' >/etc/nfs.conf; systemctl start nfs-server`);
    const volumes = [{ name: 'v', nfs: { server: GUEST_IP, path: '/srv/nfs' } }];
    expect(
      await outputOf(
        'nfs',
        `echo written >/v/f; awk '$2 == "/v" {print $3}' /proc/mounts`,
        mounting(),
        { volumes },
      ),
    ).toEqual(['nfs4']);
    expect(
      await lab.vm.sh('cat /srv/nfs/f; findmnt -rn -t nfs,nfs4 || true; systemctl stop nfs-server'),
    ).toBe('written');
  });

  test("grows a local device's file system under a running pod", async () => {
    const device = await lab.vm.sh('truncate -s 32M /srv/disk; losetup --find --show /srv/disk');
    const claim = await addLocalVolume(lab, 'disk', { path: device, fsType: 'ext4' }, '32Mi');
    await lab.create(CLAIMS, {
      metadata: { name: 'disk' },
      spec: { ...claim, volumeName: 'disk' },
    });
    const volumes = [{ name: 'v', persistentVolumeClaim: { claimName: 'disk' } }];
    await lab.create(PODS, pod('grows', { containers: [container(POLITE, mounting())], volumes }));
    await lab.ready('grows');
    const sizeInMiB = async () =>
      Number(/\n\S+ +(\d+)/.exec(await lab.kubectl('exec grows -- df -m /v'))[1]);
    expect(await sizeInMiB()).toBeLessThan(32);

    await lab.vm.sh(`truncate -s 128M /srv/disk; losetup --set-capacity ${device}`);
    const storage = '128Mi';
    await lab.patch('/api/v1/persistentvolumes/disk', { spec: { capacity: { storage } } });
    const status = {
      allocatedResources: { storage },
      allocatedResourceStatuses: { storage: 'NodeResizePending' },
    };
    await lab.patch(`${CLAIMS}/disk/status`, { status });
    await eventually(async () => (await lab.get(`${CLAIMS}/disk`)).status.capacity).toEqual({
      storage,
    });
    expect(await sizeInMiB()).toBeGreaterThan(96);
    await remove('grows');
  });

  test('confines a container with AppArmor', async () => {
    await lab.vm.write('/root/profile', PROFILE);
    await lab.vm.sh('apparmor_parser /root/profile');
    const securityContext = {
      appArmorProfile: { type: 'Localhost', localhostProfile: 'no-secrets' },
    };
    expect(
      await outputOf('apparmor', 'cat /proc/self/attr/current; touch /tmp/other /tmp/secret', {
        securityContext,
      }),
    ).toEqual(['no-secrets (enforce)', 'touch: /tmp/secret: Permission denied']);
  });

  test('makes a mount read-only with all that is mounted in it', async () => {
    await lab.vm.sh('mount -m -t tmpfs tmpfs /srv/tree/inner');
    const spec = { volumes: [{ name: 'v', hostPath: { path: '/srv/tree' } }] };
    const more = mounting({ readOnly: true, recursiveReadOnly: 'Enabled' });
    if (!HAS_CONTAINERD_2) return expectRefused('read-only', more, spec, /recursively read-only/);
    expect(await outputOf('read-only', 'touch /v/inner/f', more, spec)).toEqual([
      'touch: /v/inner/f: Read-only file system',
    ]);
    const willing = container(
      POLITE,
      mounting({ readOnly: true, recursiveReadOnly: 'IfPossible' }),
    );
    await lab.create(PODS, pod('willing', { containers: [willing], ...spec }));
    expect((await lab.ready('willing')).status.containerStatuses).toMatchObject([
      {
        user: { linux: { uid: 0 } },
        volumeMounts: expect.arrayContaining([
          expect.objectContaining({ name: 'v', recursiveReadOnly: 'Enabled' }),
        ]),
      },
    ]);
    await remove('willing');
  });

  test('mounts an image as a volume', async () => {
    const spec = { volumes: [{ name: 'v', image: { reference: REDIS_IMAGE } }] };
    if (!HAS_CONTAINERD_2) return expectRefused('image', mounting(), spec, /image volume/i);
    expect(await outputOf('image', 'ls /v/bin/redis-server', mounting(), spec)).toEqual([
      '/v/bin/redis-server',
    ]);
  });
}
