import { readFileSync } from 'node:fs';
import { clusterKubeletConfig, startControlPlane } from '@caulk/tools/cluster';
import { beforeEach, describe, expect, test } from 'vitest';
import {
  addLocalVolume,
  admin,
  APPS,
  conditionOf,
  isReady,
  pod,
  shared,
  workload,
} from '../cluster/support.js';
import { compareMetrics } from '../monitoring/compare.js';
import { featureTests } from './features.js';
import { eventually, GUEST, installKubelet, showJournalOnFailure, startGuest } from './guest.js';
import { REDIS, storyIn } from './redis.js';

/** The control plane runs outside, where it is not slowed by emulation. */
async function startKubeletNode(scope) {
  const [vm, plane] = await Promise.all([
    startGuest(scope),
    startControlPlane(scope, { volumes: true, featureGates: ['ImageVolume=true'] }),
  ]);
  const config = clusterKubeletConfig(plane, {
    authentication: {
      webhook: { enabled: true },
      x509: { clientCAFile: '/etc/kubernetes/ca.crt' },
    },
    oomScoreAdj: undefined,
    cgroupsPerQOS: true,
    enforceNodeAllocatable: ['pods'],
    cgroupDriver: 'systemd',
    staticPodPath: '/etc/kubernetes/manifests',
    evictionHard: { 'memory.available': '1400Mi' },
    evictionPressureTransitionPeriod: '5s',
    memorySwap: { swapBehavior: 'LimitedSwap' },
    featureGates: { ImageVolume: true },
    shutdownGracePeriod: '120s',
    shutdownGracePeriodCriticalPods: '30s',
    runtimeRequestTimeout: '10m',
  });
  await Promise.all([
    vm.write('/etc/kubernetes/ca.crt', readFileSync(plane.caFile, 'utf8')),
    vm.write(
      '/etc/kubernetes/kubelet.conf',
      readFileSync(await plane.nodeKubeconfig('node'), 'utf8'),
    ),
    vm.write('/etc/kubernetes/kubelet.json', JSON.stringify(config)),
    vm.write('/etc/kubernetes/manifests/static.json', JSON.stringify(pod('static'))),
    installKubelet(
      vm,
      '--config=/etc/kubernetes/kubelet.json --kubeconfig=/etc/kubernetes/kubelet.conf',
    ),
  ]);
  await vm.sh(`
    fallocate -l 1G /swap; chmod 600 /swap; mkswap /swap; echo '/swap none swap sw' >>/etc/fstab; swapon -a
    mkdir /srv/data; systemctl daemon-reload; systemctl enable --now kubelet; sync`);
  const cluster = admin(scope, plane);
  const ready = async (name) => {
    await eventually(async () => isReady(await cluster.getPod(name))).toBe(true);
    return cluster.getPod(name);
  };
  return { ...cluster, scope, vm, plane, ready, story: storyIn(vm) };
}

async function addDatabase(lab) {
  const claim = await addLocalVolume(lab, 'data', { path: '/srv/data' });
  const claims = {
    serviceName: 'db',
    volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: claim }],
  };
  await lab.create(`${APPS}/statefulsets`, workload('db', { containers: [REDIS] }, claims));
}

describe(`${GUEST.name}: a cluster's node`, () => {
  const lab = shared(startKubeletNode);
  beforeEach(() => showJournalOnFailure(lab.vm));
  const containers = () =>
    lab.vm.sh(`ctr -n k8s.io tasks list | awk '$3 == "RUNNING" {print $1}' | sort`);
  const describeNode = async () => {
    const { conditions, nodeInfo, ...status } = (await lab.getNode()).status;
    const { kubeletVersion: _version, ...info } = nodeInfo;
    const handlers = status.runtimeHandlers?.toSorted((a, b) => a.name.localeCompare(b.name));
    const states = conditions.map(({ lastHeartbeatTime: _time, ...rest }) => rest);
    return { ...status, runtimeHandlers: handlers, info, states };
  };
  const pageOf = (path) => lab.kubectl(`get --raw /api/v1/nodes/node/proxy${path}`);
  const scrape = () => pageOf('/metrics/cadvisor');

  test('goes from the kubelet to Caulk with no restart', async () => {
    await addDatabase(lab);
    await Promise.all(['db-0', 'static-node'].map(lab.ready));
    await lab.story.is();
    await lab.story.add('kubelet');
    const before = await containers();
    expect(before.split('\n')).toHaveLength(4);
    // cAdvisor's first sample of a cgroup may be empty or of runc, and stands for many seconds.
    const startedBy = Number(await lab.vm.sh('date +%s%3N'));
    const sampleTimes = async () =>
      [...(await scrape()).matchAll(/^container_memory_rss\{.*kubepods.*\} \S+ (\d+)$/gm)].map(
        ([, time]) => Number(time),
      );
    // Four containers, their two pods, and kubepods with its two classes.
    await eventually(sampleTimes).toSatisfy(
      (times) => times.length >= 9 && times.every((time) => time > startedBy),
    );
    const ofKubelet = await scrape();
    const nodeBefore = await describeNode();

    expect(await lab.vm.sh('caulk switch --timeout 10m')).toContain('The node runs Caulk');
    expect.soft(await containers()).toBe(before);
    expect.soft(await lab.kubectl('exec db-0 -- echo hello')).toBe('hello\n');
    expect.soft(await describeNode()).toEqual(nodeBefore);
    expect
      .soft(await lab.vm.sh('cat /proc/$(systemctl show -P MainPID kubelet)/oom_score_adj'))
      .toBe('-999');
    const ofCaulk = await scrape();
    const { compared, ...differences } = compareMetrics(ofKubelet, ofCaulk, 300);
    expect(differences).toEqual({ missing: [], extra: [], differing: [] });
    expect(compared).toBeGreaterThan(200);
  });

  featureTests(lab);

  test("stops its pods at logind's word, and has the database back after the reboot", async () => {
    expect(await lab.vm.sh('systemd-inhibit --list')).toMatch(/shutdown .* delay/);
    const { uid } = (await lab.getPod('db-0')).metadata;
    const rebooted = lab.vm.reboot();
    await eventually(async () => conditionOf(await lab.getNode(), 'Ready').message).toContain(
      'shutting down',
    );
    await rebooted;
    await lab.story.is('kubelet', 'hook');
    expect((await lab.ready('db-0')).metadata.uid).not.toBe(uid);
    await lab.story.add('rebooted');
  });

  test('has the database back after a power cut', async () => {
    const { uid } = (await lab.getPod('db-0')).metadata;
    await lab.vm.cutPower();
    await lab.vm.powerOn();
    await lab.story.is('kubelet', 'hook', 'rebooted');
    await eventually(async () => (await lab.getPod('db-0')).status.containerStatuses).toMatchObject(
      [{ ready: true, restartCount: 1 }],
    );
    expect((await lab.getPod('db-0')).metadata.uid).toBe(uid);
    await eventually(async () => (await lab.vm.try('caulk leaks')).stdout).toBe('No leaks.\n');
  });

  test("goes back with no restart, though Caulk has made the static pod's sandbox anew", async () => {
    await eventually(async () => (await containers()).split('\n')).toHaveLength(4);
    const before = await containers();
    expect(await lab.vm.sh('caulk switch --back --timeout 10m')).toContain(
      'The node runs the kubelet',
    );
    // The kubelet has looked at both pods once it lists their containers.
    const listed = async () => JSON.parse(await pageOf('/stats/summary')).pods.length;
    await eventually(listed).toBe(2);
    expect(await containers()).toBe(before);
    await lab.story.is('kubelet', 'hook', 'rebooted');
  });
});
