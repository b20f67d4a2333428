import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { addNetwork, CONTROL_PLANE_PROGRAMS, kubeProxyImage } from '@caulk/tools/cluster';
import {
  caulkCommand,
  describeWith,
  program,
  runOk,
  spawnOwned,
  startContainerd,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { APPS, eventually, isReady, PODS, workload } from '../cluster/support.js';
import {
  addCni,
  addService,
  initCluster,
  PAUSE_STAND_IN,
  startClient,
  webServer,
} from './kubeadm.js';
import { argsOfDropIn, NEEDS, pathWithoutSystemctl } from './machine.js';

/** A second machine: a network, a runtime, and its own of the directories that kubeadm writes to. */
async function joinWorker(scope, joinArgs) {
  const network = await addNetwork(scope, 1);
  const containerd = await startContainerd(scope, { network: network.path, withoutCni: true });
  addCni(containerd, '10.244.1.0/24');
  await containerd.importImage(kubeProxyImage(), PAUSE_STAND_IN);
  await runOk(scope, program('ip'), ['route', 'add', '10.244.1.0/24', 'via', network.ip]);
  const own = tempDir(scope, '/run');
  for (const name of ['etc', 'lib']) mkdirSync(join(own, name));
  const enter = `mount -n --make-private /etc; mount -n --make-private /var/lib
    mount -n --bind ${own}/etc /etc/kubernetes; mount -n --bind ${own}/lib /var/lib/kubelet
    hostname worker; echo 1 >/proc/sys/net/ipv4/ip_forward; exec "$@"`;
  const inside = (...command) => [
    ...[`--net=${network.path}`, 'unshare', '--uts', '--mount', '--propagation=unchanged'],
    ...['sh', '-ec', enter, 'sh', ...command],
  ];
  const flags = [
    `--cri-socket=${containerd.endpoint}`,
    '--ignore-preflight-errors=SystemVerification',
  ];
  const kubeadm = [
    'env',
    `PATH=${await pathWithoutSystemctl(scope)}`,
    program('kubeadm'),
    ...joinArgs,
    ...flags,
  ];
  const joined = runOk(scope, 'nsenter', inside(...kubeadm), {
    label: 'kubeadm join',
    timeoutMs: 300_000,
  });
  joined.catch(() => undefined);
  const flagsFile = join(own, 'lib/kubeadm-flags.env');
  await eventually(() => existsSync(flagsFile), 200_000).toBe(true);
  // Its pods' directories must have one path for the agent and for the runtime.
  const rootDir = `--root-dir=${own}/root`;
  const args = [
    ...argsOfDropIn(readFileSync(flagsFile, 'utf8')),
    rootDir,
    '--cert-dir=/var/lib/kubelet/pki',
  ];
  spawnOwned(scope, 'nsenter', inside(caulkCommand(), ...args), { label: 'worker' });
  await joined;
  return { leaks: () => runOk(scope, 'nsenter', inside(caulkCommand(), 'leaks', rootDir)) };
}

describeWith(
  [...NEEDS, ...CONTROL_PLANE_PROGRAMS, 'iptables', 'kube-proxy'],
  'a cluster with no kubelet',
  () => {
    test(
      'comes up by kubeadm, and serves a Service across its nodes',
      { timeout: 1_200_000 },
      async () => {
        await using scope = testScope();
        // The two nodes have one tree of cgroups between them.
        const cluster = await initCluster(scope, 'caulk', {
          cgroupsPerQOS: false,
          enforceNodeAllocatable: [],
        });
        expect(await cluster.agent()).toBe('caulk');
        const [, printed] = /^kubeadm (join .*\\\n.*)$/m.exec(cluster.printed);
        const worker = await joinWorker(scope, printed.replace('\\', '').trim().split(/\s+/));
        await eventually(async () => isReady(await cluster.getNode('worker'))).toBe(true);

        const on = (node) => ({ nodeSelector: { 'kubernetes.io/hostname': node } });
        await cluster.create(
          `${APPS}/deployments`,
          workload('web', { containers: [webServer()], ...on('node') }, { replicas: 2 }),
        );
        const heard = await startClient(cluster, await addService(cluster, 'web'), on('worker'));
        const servers = (await cluster.podsOf('web')).map(({ metadata }) => metadata.name).sort();
        await eventually(async () => [...new Set(await heard())].sort()).toEqual(servers);
        expect((await cluster.getPod('client')).status.podIP).toMatch(/^10\.244\.1\./);
        expect(await cluster.kubectl('exec client -- hostname')).toBe('client\n');

        await cluster.remove(`${APPS}/deployments/web`);
        await cluster.remove(`${PODS}/client`);
        await eventually(() => cluster.podsOf()).toEqual([]);

        expect(await worker.leaks()).toBe('No leaks.\n');
        expect((await cluster.caulk('leaks')).stdout).toBe('No leaks.\n');
      },
    );
  },
);
