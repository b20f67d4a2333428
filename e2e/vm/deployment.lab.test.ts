import { labKubeletConfig } from '@caulk/tools/lab';
import { beforeEach, describe, expect, test } from 'vitest';
import { pod, shared } from '../cluster/support.js';
import {
  commandsOf,
  eventually,
  GUEST,
  installKubelet,
  showJournalOnFailure,
  startGuest,
} from './guest.js';
import { REDIS, storyIn } from './redis.js';

const MANIFEST = '/etc/kubernetes/manifests/db.json';

describe(`${GUEST.name}: a node set up by deployment.md`, () => {
  const lab = shared(async (scope) => {
    const vm = await startGuest(scope);
    return { vm, story: storyIn(vm) };
  });
  beforeEach(() => showJournalOnFailure(lab.vm));
  const problems = async () =>
    JSON.parse((await lab.vm.try('caulk status -o json')).stdout || '{}').problems;

  test('runs a pod, with its limits in a slice', async () => {
    const { vm, story } = lab;
    expect(await vm.sh('containerd --version')).toContain(` ${GUEST.containerd}`);
    await vm.sh(commandsOf('deployment.md', 'With systemd')[0]);
    const manifest = pod('db', { containers: [REDIS], volumes: [{ name: 'data', emptyDir: {} }] });
    await vm.write(MANIFEST, JSON.stringify(manifest));
    await vm.sh(`sync ${MANIFEST}`);
    await story.is();
    await story.add('first');
    const limits =
      'cat /sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/*-pod*.slice/memory.max';
    expect(await vm.sh(limits)).toBe(String(128 * 2 ** 20));
    await eventually(problems).toEqual([]);
  });

  test('keeps the container through an upgrade', async () => {
    const pid = await lab.vm.sh('pidof redis-server');
    await lab.vm.sh('systemctl restart caulk');
    await eventually(problems).toEqual([]);
    expect(await lab.vm.sh('pidof redis-server')).toBe(pid);
  });

  test('drains at a reboot, and the pod comes back with its emptyDir', async () => {
    await lab.vm.reboot();
    await lab.story.is('first', 'hook');
    await lab.story.add('rebooted');
  });

  test('has the pod and its data after a power cut', async () => {
    await lab.vm.cutPower();
    await lab.vm.powerOn();
    await lab.story.is('first', 'hook', 'rebooted');
    await eventually(problems).toEqual([]);
    expect(await lab.vm.sh('caulk leaks')).toBe('No leaks.');
  });

  test('goes from caulk.service to the kubelet, which never has the pod twice', async () => {
    const { vm, story } = lab;
    const config = labKubeletConfig({
      cgroupsPerQOS: true,
      cgroupDriver: 'systemd',
      staticPodPath: '/etc/kubernetes/manifests',
    });
    await vm.write('/etc/kubernetes/kubelet.json', JSON.stringify(config));
    await installKubelet(vm, '--config=/etc/kubernetes/kubelet.json');
    expect(
      await vm.sh('systemctl daemon-reload; caulk switch --back --allow-restarts --timeout 10m'),
    ).toMatch(
      /restart +pod default\/db-node.*stopped default\/db-node.*Starting the kubelet.*The node runs the kubelet/s,
    );
    expect((await vm.try('systemctl is-enabled caulk kubelet')).stdout).toBe('disabled\nenabled\n');
    await story.is();
    expect(await vm.sh('pidof redis-server')).toMatch(/^\d+$/);
  });
});
