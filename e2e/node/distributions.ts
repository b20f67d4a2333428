import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { REPOSITORY } from '@caulk/tools/lab';

const HEAD = { apiVersion: 'kubelet.config.k8s.io/v1beta1', kind: 'KubeletConfiguration' };

const words = (text) => text.trim().split(/\s+/);

const authenticatedBy = (clientCAFile) => ({
  authentication: {
    anonymous: { enabled: false },
    webhook: { enabled: true },
    x509: { clientCAFile },
  },
  authorization: { mode: 'Webhook' },
});
const DNS = { clusterDNS: ['10.96.0.10'], clusterDomain: 'cluster.local' };
const DISK_THRESHOLDS = { 'nodefs.available': '10%', 'nodefs.inodesFree': '5%' };
const CIPHERS = ['ECDHE_ECDSA', 'ECDHE_RSA', 'RSA'].flatMap((exchange) =>
  [
    'AES_128_GCM_SHA256',
    'AES_256_GCM_SHA384',
    ...(exchange === 'RSA' ? [] : ['CHACHA20_POLY1305']),
  ].map((cipher) => `TLS_${exchange}_WITH_${cipher}`),
);
const KUBEADM_FLAGS = words(`
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf
  --kubeconfig=/etc/kubernetes/kubelet.conf
`);
const providers = (name, matchImages, more = {}) => ({
  apiVersion: 'kubelet.config.k8s.io/v1',
  kind: 'CredentialProviderConfig',
  providers: [{ name, apiVersion: 'credentialprovider.kubelet.k8s.io/v1', matchImages, ...more }],
});

/** How installers and clouds start the kubelet. `warned` is what Caulk passes over. */
export const DISTRIBUTIONS = {
  kubeadm: {
    configFile: 'libs/service/test/fixtures/kubeadm-config.yaml',
    flags: [...KUBEADM_FLAGS, '--pod-infra-container-image=example.test/pause:3.10.1'],
    warned: [],
  },

  kubespray: {
    config: {
      ...authenticatedBy('/etc/kubernetes/ssl/ca.crt'),
      ...DNS,
      address: '10.200.0.2',
      cgroupDriver: 'systemd',
      containerLogMaxFiles: 5,
      containerLogMaxSize: '10Mi',
      containerRuntimeEndpoint: 'unix:///var/run/containerd/containerd.sock',
      eventRecordQPS: 50,
      failSwapOn: true,
      healthzBindAddress: '127.0.0.1',
      healthzPort: 10248,
      kubeReserved: { cpu: '100m', memory: '256Mi', 'ephemeral-storage': '500Mi', pid: '1000' },
      kubeletCgroups: '/system.slice/kubelet.service',
      maxParallelImagePulls: 1,
      maxPods: 110,
      nodeStatusUpdateFrequency: '10s',
      podPidsLimit: -1,
      protectKernelDefaults: true,
      readOnlyPort: 0,
      resolvConf: '/etc/resolv.conf',
      rotateCertificates: true,
      shutdownGracePeriod: '60s',
      shutdownGracePeriodCriticalPods: '20s',
      staticPodPath: '/etc/kubernetes/manifests',
      systemReserved: { cpu: '500m', memory: '512Mi', 'ephemeral-storage': '500Mi', pid: '1000' },
    },
    flags: [
      ...KUBEADM_FLAGS,
      ...words(`
        --v=2 --node-ip=10.200.0.2 --runtime-cgroups=/system.slice/containerd.service
        --volume-plugin-dir=/usr/libexec/kubernetes/kubelet-plugins/volume/exec
      `),
    ],
    warned: ['--runtime-cgroups'],
  },

  eks: {
    config: {
      ...DNS,
      address: '0.0.0.0',
      authentication: {
        anonymous: { enabled: false },
        webhook: { enabled: true, cacheTTL: '2m0s' },
        x509: { clientCAFile: '/etc/kubernetes/pki/ca.crt' },
      },
      authorization: {
        mode: 'Webhook',
        webhook: { cacheAuthorizedTTL: '5m0s', cacheUnauthorizedTTL: '30s' },
      },
      cgroupDriver: 'systemd',
      cgroupRoot: '/',
      containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock',
      evictionHard: { 'memory.available': '100Mi', ...DISK_THRESHOLDS },
      featureGates: { RotateKubeletServerCertificate: true, DynamicResourceAllocation: true },
      hairpinMode: 'hairpin-veth',
      kubeReserved: { cpu: '70m', 'ephemeral-storage': '1Gi', memory: '574Mi' },
      kubeReservedCgroup: '/runtime',
      logging: { verbosity: 2 },
      maxPods: 29,
      protectKernelDefaults: true,
      providerID: 'aws:///zone-1a/i-0123456789abcdef0',
      readOnlyPort: 0,
      serializeImagePulls: false,
      serverTLSBootstrap: true,
      systemReservedCgroup: '/system',
      tlsCipherSuites: CIPHERS,
    },
    flags: words(`
      --cloud-provider=external --node-ip=10.200.0.2 --kubeconfig=/var/lib/kubelet/kubeconfig
      --config-dir=/etc/kubernetes/kubelet/config.json.d
      --image-credential-provider-bin-dir=/etc/eks/image-credential-provider
      --image-credential-provider-config=/etc/eks/image-credential-provider/config.json
      --node-labels=eks.amazonaws.com/nodegroup=workers,eks.amazonaws.com/capacityType=ON_DEMAND
    `),
    files: {
      '/etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf': {
        apiVersion: 'kubelet.config.k8s.io/v1beta1',
        kind: 'KubeletConfiguration',
        maxPods: 17,
      },
      '/etc/eks/image-credential-provider/ecr-credential-provider': '#!/bin/sh\n',
      '/etc/eks/image-credential-provider/config.json': providers(
        'ecr-credential-provider',
        ['*.dkr.ecr.*.example.test', '*.dkr.ecr-fips.*.example.test'],
        { defaultCacheDuration: '12h' },
      ),
    },
    warned: [],
  },

  gke: {
    config: {
      ...authenticatedBy('/etc/srv/kubernetes/pki/ca-certificates.crt'),
      ...DNS,
      cgroupRoot: '/',
      enableDebuggingHandlers: true,
      eventBurst: 100,
      eventRecordQPS: 50,
      evictionHard: { 'memory.available': '100Mi', ...DISK_THRESHOLDS, 'pid.available': '10%' },
      featureGates: { ExecProbeTimeout: false, RotateKubeletServerCertificate: true },
      kernelMemcgNotification: true,
      kubeAPIBurst: 100,
      kubeAPIQPS: 50,
      kubeReserved: { cpu: '1060m', 'ephemeral-storage': '41Gi', memory: '1019Mi' },
      readOnlyPort: 10255,
      serverTLSBootstrap: true,
      staticPodPath: '/etc/kubernetes/manifests',
    },
    flags: [
      ...words(`
        --v=2 --cloud-provider=external --cert-dir=/var/lib/kubelet/pki/ --max-pods=110
        --experimental-mounter-path=/home/kubernetes/containerized_mounter/mounter
        --kubeconfig=/var/lib/kubelet/kubeconfig --volume-plugin-dir=/home/kubernetes/flexvolume
        --node-labels=cloud.google.com/gke-nodepool=pool,node.kubernetes.io/masq-agent-ds-ready=true
        --node-status-max-images=25 --registry-qps=10 --registry-burst=20 --version=v1.34.1-gke.1
        --container-runtime-endpoint=unix:///run/containerd/containerd.sock
        --runtime-cgroups=/system.slice/containerd.service
      `),
      '--pod-sysctls=net.core.somaxconn=1024,net.ipv4.tcp_keepalive_time=300,net.ipv4.tcp_rmem=4096 87380 6291456',
    ],
    warned: ['--version', '--runtime-cgroups'],
    container: {
      readinessProbe: {
        exec: { command: ['grep', '-x', '300', '/proc/sys/net/ipv4/tcp_keepalive_time'] },
      },
      livenessProbe: { exec: { command: ['sleep', '9'] }, failureThreshold: 1 },
    },
    event: /does not count: .* timed out/,
  },

  aks: {
    flags: words(`
      --enable-server --v=2 --volume-plugin-dir=/etc/kubernetes/volumeplugins
      --node-labels=agentpool=pool,kubernetes.azure.com/mode=system,kubernetes.azure.com/role=agent
      --bootstrap-kubeconfig /var/lib/kubelet/bootstrap-kubeconfig
      --runtime-request-timeout=15m --runtime-cgroups=/system.slice/containerd.service
      --container-runtime-endpoint=unix:///run/containerd/containerd.sock --cgroup-driver=systemd
      --address=0.0.0.0 --anonymous-auth=false --authentication-token-webhook=true
      --authorization-mode=Webhook --cgroups-per-qos=true --client-ca-file=/etc/kubernetes/certs/ca.crt
      --cloud-config=/etc/kubernetes/azure.json --cloud-provider=external --cluster-dns=10.0.0.10
      --cluster-domain=cluster.local --container-log-max-size=50M --enforce-node-allocatable=pods
      --event-qps=0 --feature-gates=RotateKubeletServerCertificate=true
      --eviction-hard=memory.available<100Mi,nodefs.available<10%,nodefs.inodesFree<5%,pid.available<2000
      --image-credential-provider-bin-dir=/var/lib/kubelet/credential-provider
      --image-credential-provider-config=/var/lib/kubelet/credential-provider-config.yaml
      --image-gc-high-threshold=85 --image-gc-low-threshold=80
      --kube-reserved=cpu=180m,memory=2250Mi,pid=1000 --kubeconfig=/var/lib/kubelet/kubeconfig
      --max-pods=110 --node-status-update-frequency=10s --pod-infra-container-image=example.test/pause:3.6
      --pod-manifest-path=/etc/kubernetes/manifests --protect-kernel-defaults=true --read-only-port=0
      --rotate-certificates=true --rotate-server-certificates=true --serialize-image-pulls=false
      --streaming-connection-idle-timeout=4h --tls-cipher-suites=${CIPHERS} --node-ip=10.200.0.2
    `),
    files: {
      '/var/lib/kubelet/credential-provider/acr-credential-provider': '#!/bin/sh\n',
      '/var/lib/kubelet/credential-provider-config.yaml': providers(
        'acr-credential-provider',
        ['*.example.test'],
        {
          defaultCacheDuration: '10m',
          args: ['/etc/kubernetes/azure.json'],
        },
      ),
    },
    warned: ['--runtime-cgroups'],
  },

  cis: {
    config: {
      ...authenticatedBy('/etc/kubernetes/pki/ca.crt'),
      eventRecordQPS: 0,
      featureGates: { RotateKubeletServerCertificate: true },
      makeIPTablesUtilChains: true,
      podPidsLimit: 4096,
      protectKernelDefaults: true,
      readOnlyPort: 0,
      rotateCertificates: true,
      seccompDefault: true,
      serverTLSBootstrap: true,
      streamingConnectionIdleTimeout: '5m',
      tlsCipherSuites: CIPHERS,
    },
    flags: KUBEADM_FLAGS,
    warned: [],
  },

  talos: {
    hasSystemd: false,
    config: {
      ...authenticatedBy('/etc/kubernetes/pki/ca.crt'),
      ...DNS,
      address: '0.0.0.0',
      cgroupRoot: '/',
      failSwapOn: false,
      kubeletCgroups: '/podruntime/kubelet',
      logging: {
        format: 'json',
        flushFrequency: 0,
        verbosity: 0,
        options: { json: { infoBufferSize: '0' } },
      },
      oomScoreAdj: -450,
      port: 10250,
      protectKernelDefaults: true,
      rotateCertificates: true,
      seccompDefault: true,
      serializeImagePulls: false,
      shutdownGracePeriod: '30s',
      shutdownGracePeriodCriticalPods: '10s',
      staticPodPath: '/etc/kubernetes/manifests',
      staticPodURL: 'http://127.0.0.1:33333',
      streamingConnectionIdleTimeout: '5m0s',
      systemCgroups: '/system',
      systemReserved: { cpu: '50m', 'ephemeral-storage': '256Mi', memory: '384Mi', pid: '100' },
      tlsMinVersion: 'VersionTLS13',
    },
    flags: words(`
      --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubeconfig --cert-dir=/var/lib/kubelet/pki
      --kubeconfig=/etc/kubernetes/kubeconfig-kubelet --node-ip=10.200.0.2
    `),
    warned: ['staticPodURL'],
  },
};

export function place(path) {
  mkdirSync(dirname(path), { recursive: true });
  return path;
}

/** Writes the distribution's files under a directory, and gives its command line with those paths. */
export function install(root, { config, configFile, flags, files = {} }, endpoint) {
  const adapt = (text) =>
    text
      .replace(/\/(etc\/(?!resolv)|home\/|usr\/|var\/lib\/)/g, `${root}$&`)
      .replace(/unix:\S+containerd\.sock/, endpoint)
      // The sandbox's disk is smaller than that.
      .replace('41Gi', '1Gi');
  const text = configFile
    ? readFileSync(join(REPOSITORY, configFile), 'utf8')
    : config && { ...HEAD, ...config };
  for (const [path, content] of Object.entries({ ...files, ...(text && { '/config': text }) })) {
    const asText = typeof content === 'string' ? content : JSON.stringify(content);
    writeFileSync(place(join(root, path)), adapt(asText), { mode: 0o755 });
  }
  return [...flags.map(adapt), ...(text ? ['--config', join(root, 'config')] : [])];
}
