import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { KubeClient, readKubeconfig } from '@caulk/kube-api';
import { retry, type Scope } from '@caulk/scope';
import type { ProgramName } from '../../programs/catalog.js';
import { program } from '../../programs/find.js';
import { NODE_IP } from '../../sandbox/command.js';
import { requireSandbox } from '../containerd.js';
import { Daemon } from '../daemon.js';
import { type OwnedProcess, run, runOk, type RunResult } from '../process.js';
import { tempDir } from '../temp-dir.js';

const READY_TIMEOUT_MS = 180_000;
const BOOTSTRAP_TOKEN = 'abcdef.0123456789abcdef';
const SERVICE_CIDR = '10.96.0.0/16';
const CONTROLLERS = `bootstrapsigner certificatesigningrequest-approving-controller
  certificatesigningrequest-signing-controller clusterrole-aggregation daemonset deployment
  disruption garbagecollector job namespace nodeipam nodelifecycle replicaset
  root-ca-cert-publisher serviceaccount taint-eviction-controller`.split(/\s+/);
const VOLUME_CONTROLLERS = `ephemeral-volume-controller persistentvolume-attach-detach-controller
  persistentvolume-binder-controller persistentvolume-protection-controller
  persistentvolumeclaim-protection-controller resourceclaim-controller
  statefulset-controller`.split(/\s+/);

export const CONTROL_PLANE_PROGRAMS: readonly ProgramName[] = [
  'etcd',
  'kube-apiserver',
  'kube-scheduler',
  'kube-controller-manager',
  'kubeadm',
  'kubectl',
];

export interface ControlPlaneOptions {
  /** How long the certificates that it signs for nodes last, such as `40s`. */
  certificateLifetime?: string;
  /** Without it, only those that the tests of this repository need. */
  everyController?: boolean;
  /** Adds the controllers of volumes, resource claims and StatefulSets. */
  volumes?: boolean;
  /** For the API server, such as `ContainerRestartRules=true`. */
  featureGates?: readonly string[];
}

/** Real etcd, API server, scheduler and controller manager, with kubeadm's keys and roles. */
export class ControlPlane {
  readonly server = `https://${NODE_IP}:6443`;
  /** A member of `system:masters`. */
  readonly adminKubeconfig: string;
  readonly caFile: string;
  readonly api: KubeClient;
  readonly apiServer: Daemon;
  readonly #scope: Scope;
  readonly #directory: string;
  readonly #etcd: Daemon;
  readonly #controllers: Daemon[];

  constructor(scope: Scope, options: ControlPlaneOptions) {
    const { certificateLifetime = '24h', everyController, featureGates = [] } = options;
    const controllers = [...CONTROLLERS, ...(options.volumes ? VOLUME_CONTROLLERS : [])];
    if (requireSandbox('the control plane') === 'host') {
      throw new Error('the control plane needs a sandbox with a private network');
    }
    this.#scope = scope;
    // In memory, so that etcd never waits for a busy disk.
    const directory = (this.#directory = tempDir(scope, '/run'));
    const pki = (file: string): string => join(directory, 'pki', file);
    this.caFile = pki('ca.crt');
    this.adminKubeconfig = join(directory, 'super-admin.conf');
    this.api = new KubeClient(scope, () => readKubeconfig(this.adminKubeconfig));
    const daemon = (
      name: ProgramName,
      flags: Record<string, string>,
      ready: (started: OwnedProcess) => Promise<void> = () => Promise.resolve(),
    ): Daemon => {
      const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
      const own = scope.child('component', name);
      const made = new Daemon(own, { label: name, command: program(name), args, ready });
      // Its data goes with it, so a graceful stop would only take time.
      own.defer(() => made.running && made.kill());
      return made;
    };
    this.#etcd = daemon('etcd', {
      'data-dir': join(directory, 'etcd'),
      'unsafe-no-fsync': 'true',
      'log-level': 'error',
      // etcd 3.4 cannot be asked for it, and a new watch fails after waiting 3 s for a fresh cache.
      'experimental-watch-progress-notify-interval': '1s',
    });
    const apiServerFlags = {
      'etcd-servers': 'http://127.0.0.1:2379',
      'advertise-address': NODE_IP,
      'authorization-mode': 'Node,RBAC',
      'enable-admission-plugins': 'NodeRestriction',
      'enable-bootstrap-token-auth': 'true',
      'allow-privileged': 'true',
      'kubelet-preferred-address-types': 'InternalIP',
      // With etcd 3.4 this only fills the log with timeouts.
      'feature-gates': ['SizeBasedListCostEstimate=false', ...featureGates].join(),
      // The APIs behind gates, which are served only while their gates are on.
      'runtime-config': 'certificates.k8s.io/v1beta1=true,certificates.k8s.io/v1alpha1=true',
      'client-ca-file': this.caFile,
      'tls-cert-file': pki('apiserver.crt'),
      'tls-private-key-file': pki('apiserver.key'),
      'kubelet-client-certificate': pki('apiserver-kubelet-client.crt'),
      'kubelet-client-key': pki('apiserver-kubelet-client.key'),
      'service-account-issuer': 'https://kubernetes.default.svc.cluster.local',
      'service-account-key-file': pki('sa.pub'),
      'service-account-signing-key-file': pki('sa.key'),
      'service-cluster-ip-range': SERVICE_CIDR,
    };
    this.apiServer = daemon('kube-apiserver', apiServerFlags, () => this.#untilReady());
    const common = {
      kubeconfig: this.adminKubeconfig,
      'leader-elect': 'false',
      'secure-port': '0',
      'kube-api-qps': '200',
      'kube-api-burst': '200',
    };
    this.#controllers = [
      daemon('kube-scheduler', common),
      daemon('kube-controller-manager', {
        ...common,
        controllers: everyController ? '*' : controllers.join(),
        'service-account-private-key-file': pki('sa.key'),
        'root-ca-file': this.caFile,
        'cluster-signing-cert-file': this.caFile,
        'cluster-signing-key-file': pki('ca.key'),
        'cluster-signing-duration': certificateLifetime,
        'allocate-node-cidrs': 'true',
        'cluster-cidr': '10.244.0.0/16',
        // On a busy machine a node must not be given up for a late heartbeat.
        'node-monitor-grace-period': '120s',
      }),
    ];
  }

  async start(): Promise<void> {
    const into = ['--kubeconfig-dir', this.#directory];
    const documents = [
      {
        kind: 'InitConfiguration',
        localAPIEndpoint: { advertiseAddress: NODE_IP },
        nodeRegistration: { name: 'control', criSocket: 'unix:///run/none.sock' },
        bootstrapTokens: [{ token: BOOTSTRAP_TOKEN }],
      },
      {
        kind: 'ClusterConfiguration',
        // Or kubeadm would ask the internet for the newest.
        kubernetesVersion: 'v1.34.0',
        certificatesDir: join(this.#directory, 'pki'),
        encryptionAlgorithm: 'ECDSA-P256',
        networking: { serviceSubnet: SERVICE_CIDR },
      },
    ].map((document) => JSON.stringify({ apiVersion: 'kubeadm.k8s.io/v1beta4', ...document }));
    // What a node that joins is given. The sandbox has no systemd.
    documents.push(
      JSON.stringify({
        apiVersion: 'kubelet.config.k8s.io/v1beta1',
        kind: 'KubeletConfiguration',
        cgroupDriver: 'cgroupfs',
      }),
    );
    writeFileSync(join(this.#directory, 'kubeadm.yaml'), documents.join('\n---\n'));
    await this.#etcd.start();
    await this.kubeadm('init', 'phase', 'certs', 'all');
    await this.kubeadm('init', 'phase', 'kubeconfig', 'super-admin', ...into);
    await this.apiServer.start();
    await Promise.all(this.#controllers.map((controller) => controller.start()));
    const subject = { kind: 'User', name: 'kube-apiserver-kubelet-client' };
    await this.api.create(this.#scope, '/apis/rbac.authorization.k8s.io/v1/clusterrolebindings', {
      metadata: { name: 'lab:api-server-to-nodes' },
      roleRef: { kind: 'ClusterRole', name: 'system:kubelet-api-admin' },
      subjects: [subject],
    });
    await this.#until('/api/v1/namespaces/default/serviceaccounts/default');
    await this.#until('/api/v1/namespaces/default/configmaps/kube-root-ca.crt');
  }

  /** Runs kubeadm with this cluster's configuration. */
  kubeadm(...args: string[]): Promise<string> {
    const config = ['--config', join(this.#directory, 'kubeadm.yaml')];
    return runOk(this.#scope, program('kubeadm'), [...args, ...config]);
  }

  kubectl(...args: string[]): Promise<RunResult> {
    const env = { KUBECONFIG: this.adminKubeconfig, HOME: this.#directory };
    return run(this.#scope, program('kubectl'), args, { env, timeoutMs: READY_TIMEOUT_MS });
  }

  /** Writes a kubeconfig with the node's identity in it, and returns its path. */
  async nodeKubeconfig(nodeName: string, server = this.server): Promise<string> {
    const identity = ['--client-name', `system:node:${nodeName}`, '--org', 'system:nodes'];
    const text = await this.kubeadm('kubeconfig', 'user', ...identity);
    const path = join(this.#directory, `node-${nodeName}.conf`);
    writeFileSync(path, text.replace(this.server, server), { mode: 0o600 });
    return path;
  }

  /** Sets the cluster up for `kubeadm join`, and writes a kubeconfig with the token. */
  async bootstrap(): Promise<{ token: string; kubeconfig: string }> {
    const asAdmin = ['--kubeconfig', this.adminKubeconfig];
    await this.kubeadm('init', 'phase', 'bootstrap-token', ...asAdmin);
    await this.kubeadm('init', 'phase', 'upload-config', 'all', ...asAdmin);
    const kubeconfig = join(this.#directory, 'bootstrap.conf');
    const config = {
      clusters: [
        { name: 'c', cluster: { server: this.server, 'certificate-authority': this.caFile } },
      ],
      users: [{ name: 'u', user: { token: BOOTSTRAP_TOKEN } }],
      contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
      'current-context': 'x',
    };
    writeFileSync(kubeconfig, JSON.stringify(config), { mode: 0o600 });
    return { token: BOOTSTRAP_TOKEN, kubeconfig };
  }

  async #untilReady(): Promise<void> {
    await using scope = this.#scope.child('wait for the API server');
    const ready = retry(scope, { firstDelayMs: 100, maxDelayMs: 250 }, (attempt) =>
      this.api.stream(attempt, '/readyz'),
    );
    await scope.wait(ready, READY_TIMEOUT_MS, 'the API server');
  }

  async #until(path: string): Promise<void> {
    await using scope = this.#scope.child('wait for an object');
    const found = retry(scope, { firstDelayMs: 100, maxDelayMs: 250 }, (attempt) =>
      this.api.get(attempt, path),
    );
    await scope.wait(found, READY_TIMEOUT_MS, path);
  }
}

/** Resolves once pods can be created in the default namespace. */
export async function startControlPlane(
  scope: Scope,
  options: ControlPlaneOptions = {},
): Promise<ControlPlane> {
  const plane = new ControlPlane(scope, options);
  await plane.start();
  return plane;
}
