import { X509Certificate } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { testScope } from '@caulk/scope/testing';
import { clusterKubeletConfig, joinNode, startControlPlane } from '@caulk/tools/cluster';
import {
  caulkCommand,
  describeWith,
  NODE_IP,
  POD_CIDR,
  program,
  run,
  runOk,
  spawnOwned,
  startContainerd,
  startKubelet,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { podCgroups } from '../pods/node.js';
import { argsOfDropIn, overlayEtc, pathWithoutSystemctl } from '../switch/machine.js';
import {
  admin,
  APPS,
  conditionOf,
  container,
  containerIdOf,
  eventually,
  filesOfPods,
  isReady,
  NEEDS,
  pod,
  PODS,
  POLITE,
  runtimeOf,
  shared,
  workload,
} from './support.js';

const CNI_CONFIG = {
  cniVersion: '1.0.0',
  name: 'lab',
  plugins: [{ type: 'bridge', bridge: 'lab0', ipam: { type: 'host-local', subnet: POD_CIDR } }],
};

describeWith([...NEEDS, 'kubelet'], 'joining a cluster', () => {
  const lab = shared(async (scope) => {
    const plane = await startControlPlane(scope, { certificateLifetime: '50s' });
    return { plane, bootstrap: await plane.bootstrap(), ...admin(scope, plane) };
  });

  test('a node with no CNI config joins with a token, and is Ready once a DaemonSet writes one', async () => {
    await using scope = testScope();
    const kubeconfig = join(tempDir(scope), 'kubelet.conf');
    const containerd = await startContainerd(scope, { withoutCni: true });
    const { agent } = await joinNode(scope, lab.plane, {
      name: 'bare',
      containerd,
      kubeconfig,
      args: [
        `--bootstrap-kubeconfig=${lab.bootstrap.kubeconfig}`,
        '--rotate-certificates',
        '--register-with-taints=edge=yes:NoSchedule',
      ],
    });
    await eventually(async () => conditionOf(await lab.getNode('bare'), 'Ready')).toMatchObject({
      status: 'False',
      message: expect.stringContaining('NetworkReady=false'),
    });
    expect((await lab.getNode('bare')).spec.taints).toContainEqual({
      key: 'edge',
      value: 'yes',
      effect: 'NoSchedule',
    });
    const pki = join(agent.rootDir, 'pki');
    const certificate = () =>
      new X509Certificate(readFileSync(join(pki, 'kubelet-client-current.pem')));
    const first = certificate();
    expect(first.subject).toBe('O=system:nodes\nCN=system:node:bare');
    expect(statSync(join(pki, 'kubelet-client-current.pem')).mode & 0o777).toBe(0o600);

    const tolerations = [{ operator: 'Exists' }];
    await lab.create(PODS, pod('networked', { nodeName: 'bare', tolerations }));
    await eventually(() => lab.eventsOf('networked')).toContainEqual(
      expect.stringMatching(/^NetworkNotReady/),
    );
    expect(await runtimeOf(scope, containerd).sandboxes()).toEqual([]);

    const install = `echo '${JSON.stringify(CNI_CONFIG)}' > /cni/draft; mv /cni/draft /cni/10.conflist`;
    const installer = workload('cni', {
      hostNetwork: true,
      tolerations,
      containers: [
        container(`${install}; ${POLITE}`, { volumeMounts: [{ name: 'cni', mountPath: '/cni' }] }),
      ],
      volumes: [{ name: 'cni', hostPath: { path: containerd.cniDir } }],
    });
    await lab.create(`${APPS}/daemonsets`, installer);
    await eventually(async () => isReady(await lab.getNode('bare'))).toBe(true);
    expect((await lab.ready('networked')).status.podIP).toMatch(/^10\.88\./);

    const renewedAt = async () =>
      (await lab.get('/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/bare')).spec
        .renewTime;
    const firstRenewal = await renewedAt();

    // The node goes on with a certificate that it asked for in its own name.
    await eventually(() => certificate().serialNumber, 150_000).not.toBe(first.serialNumber);
    await eventually(renewedAt).toSatisfy((time) => time > firstRenewal);
    const { items } = await lab.get('/apis/certificates.k8s.io/v1/certificatesigningrequests');
    expect(items.map(({ spec }) => spec.username).sort()).toEqual(
      expect.arrayContaining(['system:bootstrap:abcdef', 'system:node:bare']),
    );
    expect(
      readdirSync(pki).filter((file) => file.startsWith('kubelet-client')).length,
    ).toBeLessThan(4);
    await lab.remove(`${APPS}/daemonsets/cni`);
    await lab.remove(`${PODS}/networked`);
    await eventually(() => lab.podsOf()).toEqual([]);
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
    await lab.remove('/api/v1/nodes/bare');
  });

  test("a stopped kubelet's scheduled pods are adopted without a restart", async () => {
    await using scope = testScope();
    const containerd = await startContainerd(scope);
    const { exec, running, sandboxes } = runtimeOf(scope, containerd);
    // The kubelet looks for device plugins nowhere else.
    const rootDir = '/var/lib/kubelet';
    const kubelet = await startKubelet(scope, {
      containerd,
      rootDir,
      config: clusterKubeletConfig(lab.plane),
      args: [`--kubeconfig=${await lab.plane.nodeKubeconfig('node')}`],
    });
    await startDevicePlugin(scope, {
      resourceName: 'example.com/widget',
      devices: ['w0', 'w1', 'w2'],
      allocate: (ids) => ({ envs: { WIDGET: ids.join() } }),
    });
    const resources = { limits: { 'example.com/widget': 1 } };
    const readinessProbe = { exec: { command: ['true'] }, periodSeconds: 1, timeoutSeconds: 30 };
    await lab.create(
      PODS,
      pod('kept', { containers: [container(POLITE, { readinessProbe, resources })] }),
    );
    await lab.create(PODS, pod('dropped'));
    await lab.create(
      PODS,
      pod('done', { restartPolicy: 'Never', containers: [container('echo over')] }),
    );
    const [before, dropped] = await Promise.all(['kept', 'dropped'].map(lab.ready));
    await eventually(async () => (await lab.getPod('done')).status.phase).toBe('Succeeded');
    const widget = /WIDGET=w\d/.exec(await exec(containerIdOf(before), 'env'))[0];
    await kubelet.stop();
    const done = await lab.getPod('done');
    await lab.remove(`${PODS}/dropped`, { gracePeriodSeconds: 0 });

    // As a volume of a kind that only the kubelet mounts.
    const published = join(rootDir, 'pods', before.metadata.uid, 'volumes/kubernetes.io~iscsi/pv');
    await runOk(scope, 'mount', ['-t', 'tmpfs', '-m', 'tmpfs', published]);
    writeFileSync(join(published, 'data'), 'precious');

    const config = { containerLogMaxSize: '1Ki', containerLogMonitorInterval: '3s' };
    const { agent } = await joinNode(scope, lab.plane, { containerd, rootDir, config });
    await eventually(async () => (await sandboxes()).sort()).toEqual(['done', 'kept']);
    // So that the status which is read next is Caulk's.
    await lab.patch(`${PODS}/kept`, { spec: { activeDeadlineSeconds: 9999 } });
    await eventually(async () => (await lab.getPod('kept')).status.observedGeneration).toBe(2);
    const after = await lab.getPod('kept');
    expect(await running('kept')).toEqual([containerIdOf(before)]);
    expect(after.status).toMatchObject({
      startTime: before.status.startTime,
      podIP: before.status.podIP,
      containerStatuses: [{ restartCount: 0, ready: true }],
    });
    expect(conditionOf(after, 'Ready')).toMatchObject({
      lastTransitionTime: conditionOf(before, 'Ready').lastTransitionTime,
    });
    expect((await lab.getPod('done')).status).toEqual(done.status);
    expect(await lab.kubectl('logs done')).toBe('over\n');
    const token = 'exec kept -- cat /var/run/secrets/kubernetes.io/serviceaccount/token';
    expect(await lab.kubectl(token)).toMatch(/^ey/);

    await exec(containerIdOf(before), 'sh', '-c', 'seq 1000 > /proc/1/fd/1');
    const logs = `/var/log/pods/default_kept_${before.metadata.uid}/main`;
    await eventually(() => readdirSync(logs)).toEqual([
      '0.log',
      expect.stringMatching(/^0.log.\d/),
    ]);

    await lab.plane.kubectl('exec', 'kept', '--', 'kill', '1');
    await eventually(async () => (await lab.getPod('kept')).status.containerStatuses).toMatchObject(
      [{ restartCount: 1, ready: true }],
    );
    expect(await lab.kubectl('exec kept -- env')).toContain(widget);

    await lab.remove(PODS);
    await eventually(() => lab.podsOf()).toEqual([]);
    await eventually(sandboxes).toEqual([]);
    await eventually(() => filesOfPods(agent)).toEqual([before.metadata.uid, published]);
    expect(readFileSync(join(published, 'data'), 'utf8')).toBe('precious');
    for (const { metadata } of [before, dropped, done]) {
      expect(podCgroups().join()).not.toContain(metadata.uid);
    }
    await runOk(scope, 'umount', [published]);
    // The sweep at a start finds that the mount has gone.
    await agent.stop();
    await agent.start();
    await eventually(() => filesOfPods(agent)).toEqual([]);
    await lab.remove('/api/v1/nodes/node');
  });

  test('kubeadm join takes Caulk for the kubelet', async () => {
    await using scope = testScope();
    overlayEtc(scope);
    // Or kubeadm asks DNS, which nobody answers here.
    writeFileSync('/etc/hosts', `127.0.0.1 localhost\n${NODE_IP} joined\n`);
    const containerd = await startContainerd(scope);
    const PATH = await pathWithoutSystemctl(scope);
    // The sandbox's own network, as kubeadm wants it.
    writeFileSync('/proc/sys/net/ipv4/ip_forward', '1');
    const joining = run(
      scope,
      program('kubeadm'),
      [
        ...['join', new URL(lab.plane.server).host, `--token=${lab.bootstrap.token}`],
        ...['--discovery-token-unsafe-skip-ca-verification', '--node-name=joined'],
        ...[`--cri-socket=${containerd.endpoint}`, '--ignore-preflight-errors=SystemVerification'],
      ],
      { env: { PATH }, label: 'kubeadm', timeoutMs: 240_000 },
    );
    joining.catch(() => undefined);
    await eventually(() => existsSync('/var/lib/kubelet/kubeadm-flags.env')).toBe(true);
    const args = argsOfDropIn(readFileSync('/var/lib/kubelet/kubeadm-flags.env', 'utf8'));
    const agent = spawnOwned(scope, caulkCommand(), args, { label: 'caulk up' });
    const joined = await joining;
    expect(joined).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('This node has joined the cluster'),
    });
    expect(existsSync('/etc/kubernetes/bootstrap-kubelet.conf')).toBe(false);

    await agent.stop();
    spawnOwned(scope, caulkCommand(), args, { label: 'caulk up, again' });
    await lab.create(PODS, pod('guest', { nodeSelector: { 'kubernetes.io/hostname': 'joined' } }));
    await lab.ready('guest');
    expect(await lab.kubectl('exec guest -- echo hello')).toBe('hello\n');
    await lab.remove(`${PODS}/guest`);
    await lab.gone('guest');
  });
});
