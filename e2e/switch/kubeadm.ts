import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { KubeClient, readKubeconfig } from '@caulk/kube-api';
import {
  controlPlaneImages,
  ETCD_TAG,
  KUBEADM_REPOSITORY,
  KUBEADM_VERSION,
  kubeProxyImage,
} from '@caulk/tools/cluster';
import { BUSYBOX_IMAGE, NODE_IP, program, REPOSITORY, run, runOk, tempDir } from '@caulk/tools/lab';
import { admin, container, eventually, isReady, PODS } from '../cluster/support.js';
import { DROP_IN_DIR, startSystemdNode, writeFile } from './machine.js';

const ADMIN_CONF = '/etc/kubernetes/admin.conf';
export const PAUSE_STAND_IN = { name: `${KUBEADM_REPOSITORY}/pause:3.10.1` };

/** Routed, so that a Service's rules see all of a pod's traffic. */
export function addCni({ cniDir }, subnet) {
  const ipam = { type: 'host-local', subnet, routes: [{ dst: '0.0.0.0/0' }] };
  const config = {
    cniVersion: '1.0.0',
    name: `pods-${subnet.split('.')[2]}`,
    plugins: [{ type: 'ptp', ipam }],
  };
  writeFileSync(join(cniDir, '10-pods.conflist'), JSON.stringify(config));
}

function kubeadmConfig(directory, criSocket, kubeletConfig) {
  // etcd 3.4 has neither /livez nor /readyz.
  const probes = ['liveness', 'readiness', 'startup'].map((kind) => ({
    op: 'replace',
    path: `/spec/containers/0/${kind}Probe/httpGet/path`,
    value: '/health',
  }));
  writeFile(join(directory, 'patches/etcd+json.json'), JSON.stringify(probes));
  const extraArgs = (args) => Object.entries(args).map(([name, value]) => ({ name, value }));
  // On a busy machine a lost lease would end them, and look like a restart by the agent.
  const alone = { 'leader-elect': 'false' };
  const documents = [
    {
      apiVersion: 'kubeadm.k8s.io/v1beta4',
      kind: 'InitConfiguration',
      localAPIEndpoint: { advertiseAddress: NODE_IP },
      nodeRegistration: {
        name: 'node',
        criSocket,
        taints: [],
        ignorePreflightErrors: ['SystemVerification'],
      },
      patches: { directory: join(directory, 'patches') },
    },
    {
      apiVersion: 'kubeadm.k8s.io/v1beta4',
      kind: 'ClusterConfiguration',
      kubernetesVersion: KUBEADM_VERSION,
      imageRepository: KUBEADM_REPOSITORY,
      encryptionAlgorithm: 'ECDSA-P256',
      networking: { podSubnet: '10.244.0.0/16' },
      dns: { disabled: true },
      etcd: { local: { imageTag: ETCD_TAG } },
      apiServer: { extraArgs: extraArgs({ 'feature-gates': 'SizeBasedListCostEstimate=false' }) },
      // Its default is made under /usr, which is the machine's.
      controllerManager: {
        extraArgs: extraArgs({ ...alone, 'flex-volume-plugin-dir': '/run/flex' }),
      },
      scheduler: { extraArgs: extraArgs(alone) },
    },
    {
      apiVersion: 'kubelet.config.k8s.io/v1beta1',
      kind: 'KubeletConfiguration',
      // What the sandbox cannot give.
      ...{ cgroupDriver: 'cgroupfs', failSwapOn: false, oomScoreAdj: 0, maxOpenFiles: 20_000 },
      ...{ volumePluginDir: '/run/flex', resolvConf: '', ...kubeletConfig },
    },
    {
      apiVersion: 'kubeproxy.config.k8s.io/v1alpha1',
      kind: 'KubeProxyConfiguration',
      // These sysctls are the whole machine's.
      conntrack: { maxPerCore: 0, tcpEstablishedTimeout: '0s', tcpCloseWaitTimeout: '0s' },
    },
  ];
  const file = join(directory, 'kubeadm.yaml');
  writeFileSync(file, documents.map((each) => JSON.stringify(each)).join('\n---\n'));
  return file;
}

/** `kubeadm init` on a systemd node, whose kubelet.service is the given agent. */
export async function initCluster(scope, agent, kubeletConfig = {}) {
  const node = await startSystemdNode(scope, { withoutCni: true });
  const { containerd, env } = node;
  addCni(containerd, '10.244.0.0/24');
  writeFileSync('/proc/sys/net/ipv4/ip_forward', '1');
  await containerd.importImage(...controlPlaneImages(), kubeProxyImage(), PAUSE_STAND_IN);
  writeFile(
    `${DROP_IN_DIR}/10-kubeadm.conf`,
    `[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=${program('kubelet')} $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
`,
  );
  if (agent === 'caulk') {
    writeFile(
      `${DROP_IN_DIR}/20-caulk.conf`,
      readFileSync(join(REPOSITORY, 'deploy/kubeadm/20-caulk.conf')),
    );
  }
  const directory = tempDir(scope);
  const config = kubeadmConfig(directory, containerd.endpoint, kubeletConfig);
  const printed = await runOk(scope, program('kubeadm'), ['init', '--config', config], {
    env,
    label: 'kubeadm',
    timeoutMs: 400_000,
  });

  const kubectlEnv = { KUBECONFIG: ADMIN_CONF, HOME: directory };
  const plane = {
    api: new KubeClient(scope, () => readKubeconfig(ADMIN_CONF)),
    kubectl: (...args) => run(scope, program('kubectl'), args, { env: kubectlEnv }),
  };
  const cluster = admin(scope, plane);
  const allPods = async () => (await cluster.get('/api/v1/pods')).items;
  const allReady = (count) =>
    eventually(async () => (await allPods()).map(isReady), 200_000).toEqual(
      Array(count).fill(true),
    );
  // The control plane's four, and kube-proxy.
  await allReady(5);
  await eventually(() =>
    cluster.get('/api/v1/namespaces/default/serviceaccounts/default'),
  ).toBeDefined();
  return { ...node, ...cluster, printed, kubectlEnv, allPods, allReady };
}

/** It answers with its pod's name. */
export const webServer = (more = {}) =>
  container('hostname >/tmp/index.html; trap "exit 0" TERM; httpd -f -p 8080 -h /tmp & wait', more);

/** Resolves to the address of a Service for the pods of `app`. */
export async function addService(cluster, app) {
  const service = {
    metadata: { name: app },
    spec: { selector: { app }, ports: [{ port: 80, targetPort: 8080 }] },
  };
  return (await cluster.create('/api/v1/namespaces/default/services', service)).spec.clusterIP;
}

/** A pod that asks an address over and over, from its first answer on. Resolves to what it has heard. */
export async function startClient(cluster, address, spec = {}) {
  const ask = `timeout 10 wget -qO- http://${address}`;
  const script = `trap "exit 0" TERM; until ${ask} 2>/dev/null; do sleep 0.2; done; while :; do ${ask} || echo failed; sleep 0.1; done`;
  const containers = [{ name: 'main', image: BUSYBOX_IMAGE, command: ['sh', '-c', script] }];
  await cluster.create(PODS, { metadata: { name: 'client' }, spec: { containers, ...spec } });
  await cluster.ready('client');
  const heard = async () => (await cluster.kubectl('logs client')).split('\n').filter(Boolean);
  await eventually(heard).not.toEqual([]);
  return heard;
}
