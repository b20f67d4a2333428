/** A manifest with more fields, in flow style, on its one container, its spec or its metadata. */
export function manifest({ container = '', spec = '', metadata = '', name = 'p' } = {}) {
  return [
    'apiVersion: v1',
    'kind: Pod',
    `metadata: {name: ${name}, ${metadata}}`,
    'spec: {',
    // No node has this label, so a kubelet reads the pod and starts nothing.
    '  nodeSelector: {absent: label},',
    `  containers: [{name: c, image: "localhost/i:1", ${container}}],`,
    `  ${spec}}`,
    '',
  ].join('\n');
}

const C = 'spec.containers[0]';
const volume = 'volumes: [{name: v}]';
const mount = (more) => ({
  container: `volumeMounts: [{name: v, mountPath: /v, ${more}}]`,
  spec: volume,
});
const item = (fields) => ({ spec: `volumes: [{name: v, downwardAPI: {items: [{${fields}}]}}]` });
const nameRef = 'fieldRef: {fieldPath: metadata.name}';
const ITEM = 'spec.volumes[0].downwardAPI.items[0]';

/** Each is refused for the one field named, and the kubelet refuses it too. */
export const INVALID = [
  ['metadata.name', { name: 'Upper' }],
  ['metadata.name', { name: '../up' }],
  ['metadata.namespace', { metadata: 'namespace: a.b' }],
  ['metadata.labels.a', { metadata: 'labels: {a: "b c"}' }],
  ['metadata.labels.a', { metadata: 'labels: {a: yes}' }],
  ['metadata.labels["a/b/c"]', { metadata: 'labels: {a/b/c: d}' }],
  ['metadata.annotations', { metadata: `annotations: {a: ${'x'.repeat(270_000)}}` }],
  [
    'metadata.annotations["container.apparmor.security.beta.kubernetes.io/c"]',
    { metadata: 'annotations: {container.apparmor.security.beta.kubernetes.io/c: strict}' },
  ],
  [
    'metadata.annotations["container.apparmor.security.beta.kubernetes.io/d"]',
    { metadata: 'annotations: {container.apparmor.security.beta.kubernetes.io/d: unconfined}' },
  ],
  ['spec.restartPolicy', { spec: 'restartPolicy: always' }],
  ['spec.hostNetwork', { spec: 'hostNetwork: "true"' }],
  ['spec.hostname', { spec: 'hostname: a_b' }],
  ['spec.shareProcessNamespace', { spec: 'hostPID: true, shareProcessNamespace: true' }],
  ['spec.dnsConfig.nameservers', { spec: 'dnsPolicy: None' }],
  ['spec.dnsConfig.nameservers[0]', { spec: 'dnsConfig: {nameservers: [dns]}' }],
  [
    'spec.hostAliases[0].hostnames[0]',
    { spec: 'hostAliases: [{ip: 10.0.0.1, hostnames: ["a\\nb"]}]' },
  ],
  ['spec.securityContext.runAsUser', { spec: 'securityContext: {runAsUser: -1}' }],
  [
    'spec.securityContext.sysctls[0].name',
    {
      spec: 'hostNetwork: true, securityContext: {sysctls: [{name: net.core.somaxconn, value: "1"}]}',
    },
  ],
  [
    'spec.securityContext.seccompProfile.localhostProfile',
    { spec: 'securityContext: {seccompProfile: {type: Localhost}}' },
  ],
  [
    'spec.securityContext.seccompProfile.localhostProfile',
    { spec: 'securityContext: {seccompProfile: {type: Localhost, localhostProfile: ../p}}' },
  ],
  ['spec.initContainers[0].image', { spec: 'initContainers: [{name: i}]' }],
  [`${C}.name`, { spec: 'initContainers: [{name: c, image: i}]' }],
  [
    'spec.initContainers[0].livenessProbe',
    { spec: 'initContainers: [{name: i, image: i, livenessProbe: {tcpSocket: {port: 1}}}]' },
  ],
  ['spec.volumes[1].name', { spec: 'volumes: [{name: v}, {name: v}]' }],
  ['spec.volumes[0]', { spec: 'volumes: [{name: v, emptyDir: {}, hostPath: {path: /a}}]' }],
  ['spec.volumes[0].hostPath.path', { spec: 'volumes: [{name: v, hostPath: {path: /a/../b}}]' }],
  [
    'spec.volumes[0].hostPath.type',
    { spec: 'volumes: [{name: v, hostPath: {path: /a, type: Dir}}]' },
  ],
  [`${ITEM}.path`, item(`path: ../a, ${nameRef}`)],
  [`${ITEM}.path`, item(`path: ..data, ${nameRef}`)],
  [`${ITEM}.mode`, item(`path: a, mode: 644, ${nameRef}`)],
  [`${ITEM}.fieldRef.fieldPath`, item('path: a, fieldRef: {fieldPath: status.podIP}')],
  [
    `${ITEM}.resourceFieldRef.containerName`,
    item('path: a, resourceFieldRef: {resource: limits.cpu}'),
  ],
  [`${C}.command`, { container: 'command: sleep 1' }],
  [`${C}.args[1]`, { container: 'args: [sleep, 1]' }],
  [`${C}.restartPolicy`, { container: 'restartPolicy: Sometimes' }],
  [`${C}.lifecycle.stopSignal`, { container: 'lifecycle: {stopSignal: SIGINT}' }],
  ['spec.hostPID', { spec: 'hostUsers: false, hostPID: true' }],
  ['spec.hostnameOverride', { spec: 'hostnameOverride: a, hostNetwork: true' }],
  ['spec.ephemeralContainers', { spec: 'ephemeralContainers: [{name: e, image: i}]' }],
  [
    `${C}.env[0].valueFrom.fileKeyRef.volumeName`,
    { container: 'env: [{name: A, valueFrom: {fileKeyRef: {volumeName: v, path: p, key: K}}}]' },
  ],
  [`${C}.env[0].name`, { container: 'env: [{name: a=b}]' }],
  [`${C}.env[0].valueFrom`, { container: `env: [{name: a, value: b, valueFrom: {${nameRef}}}]` }],
  [
    `${C}.env[0].valueFrom.resourceFieldRef.divisor`,
    {
      container:
        'env: [{name: a, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1Mi}}}]',
    },
  ],
  [`${C}.ports[0].containerPort`, { container: 'ports: [{containerPort: 65536}]' }],
  [`${C}.ports[0].name`, { container: 'ports: [{containerPort: 1, name: a--b}]' }],
  [
    `${C}.ports[1].hostPort`,
    { container: 'ports: [{containerPort: 1, hostPort: 1}, {containerPort: 2, hostPort: 1}]' },
  ],
  [
    `${C}.ports[0].hostPort`,
    { container: 'ports: [{containerPort: 1, hostPort: 2}]', spec: 'hostNetwork: true' },
  ],
  [`${C}.livenessProbe`, { container: 'livenessProbe: {periodSeconds: 1}' }],
  [
    `${C}.livenessProbe.successThreshold`,
    { container: 'livenessProbe: {tcpSocket: {port: 1}, successThreshold: 2}' },
  ],
  [`${C}.readinessProbe.httpGet.port`, { container: 'readinessProbe: {httpGet: {port: "80"}}' }],
  [
    `${C}.lifecycle.preStop.sleep.seconds`,
    { container: 'lifecycle: {preStop: {sleep: {seconds: 31}}}' },
  ],
  [`${C}.resources.limits.memory`, { container: 'resources: {limits: {memory: 1GB}}' }],
  [`${C}.resources.requests.gpu`, { container: 'resources: {requests: {gpu: 1}}' }],
  [
    `${C}.resources.requests.cpu`,
    { container: 'resources: {requests: {cpu: 2}, limits: {cpu: 1}}' },
  ],
  [`${C}.resources.requests["a.b/c"]`, { container: 'resources: {requests: {a.b/c: 1}}' }],
  [`${C}.resources.limits["a.b/c"]`, { container: 'resources: {limits: {a.b/c: 0.5}}' }],
  [
    `${C}.resources.limits.hugepages-2Mi`,
    { container: 'resources: {limits: {hugepages-2Mi: 3Mi, cpu: 1}}' },
  ],
  [
    `${C}.securityContext.allowPrivilegeEscalation`,
    { container: 'securityContext: {privileged: true, allowPrivilegeEscalation: false}' },
  ],
  [`${C}.securityContext.procMount`, { container: 'securityContext: {procMount: Unmasked}' }],
  [`${C}.volumeMounts[0].name`, { container: 'volumeMounts: [{name: v, mountPath: /v}]' }],
  [`${C}.volumeMounts[0].subPath`, mount('subPath: a/../../b')],
  [`${C}.volumeMounts[0].subPath`, mount('subPath: /a')],
  [`${C}.volumeMounts[0].mountPropagation`, mount('mountPropagation: Bidirectional')],
  [`${C}.volumeMounts[0].recursiveReadOnly`, mount('recursiveReadOnly: Enabled')],
  ['spec.serviceAccountName', { spec: 'serviceAccountName: a' }],
  ['spec.imagePullSecrets', { spec: 'imagePullSecrets: [{name: a}]' }],
  ['spec.volumes[0].configMap', { spec: 'volumes: [{name: v, configMap: {name: a}}]' }],
  [`${C}.envFrom[0].secretRef`, { container: 'envFrom: [{secretRef: {name: a}}]' }],
];

/** Each is accepted, with the same defaults as under the kubelet. */
export const VALID = [
  {},
  { container: 'args: [12:30, 2025-01-01, 1.2.3, 0x, "", -f, 1e]', metadata: 'labels: {a: }' },
  { container: 'env: [{name: odd.name}, {name: a, value: ""}, {name: a, value: b}]' },
  {
    container: 'ports: [{containerPort: 0x50}, {containerPort: 1_000, hostPort: 0}]',
    spec: 'hostNetwork: yes',
  },
  {
    container:
      'ports: [{containerPort: 1, hostPort: 1}, {containerPort: 1, hostPort: 1, protocol: UDP}]',
  },
  { container: 'livenessProbe: {httpGet: {port: web}, periodSeconds: 0}, tty: off, command: []' },
  {
    container:
      'resources: {limits: {cpu: 1, memory: 1Gi, hugepages-2Mi: 4Mi}, requests: {cpu: 250m}}',
  },
  { container: 'securityContext: {runAsUser: 0, privileged: false}', spec: 'hostUsers: true' },
  {
    container: 'lifecycle: {preStop: {exec: {command: [a]}}}',
    spec: 'terminationGracePeriodSeconds: 0',
  },
  { spec: 'terminationGracePeriodSeconds: -5' },
  {
    spec: 'initContainers: [{name: a, image: a}, {name: b, image: "b:latest"}, {name: d, image: "h:5000/d"}]',
  },
  { spec: `initContainers: [{name: a, image: "a@sha256:${'0'.repeat(64)}"}]` },
  {
    spec: 'dnsPolicy: None, dnsConfig: {nameservers: ["::1"], searches: [a.b.], options: [{name: rotate}]}',
  },
  {
    spec: 'volumes: [{name: v, projected: {sources: [{downwardAPI: {items: [{path: a/b, fieldRef: {fieldPath: metadata.uid}}]}}]}}]',
  },
  item(`path: a, mode: 0644, ${nameRef}`),
  item(`path: a, mode: 0o600, ${nameRef}`),
  mount('subPath: a..b, readOnly: true'),
];

/** The kubelet holds static pods to older rules than an API server does, and refuses these. */
export const VALID_IN_THE_API = [
  { container: 'env: [{name: "1 odd"}]' },
  { container: 'lifecycle: {preStop: {sleep: {seconds: 0}}}' },
  { spec: 'dnsConfig: {searches: [_a.b]}' },
];

/** An API server refuses these too. The kubelet takes the file, and cannot do what it says. */
export const INVALID_IN_THE_API = [
  [
    `${C}.restartPolicyRules`,
    { container: 'restartPolicyRules: [{action: Restart, exitCodes: {operator: In}}]' },
  ],
  [
    `${C}.resources.limits.cpu`,
    {
      container: 'resources: {limits: {cpu: 2}, requests: {cpu: 1}}',
      spec: 'resources: {limits: {cpu: 1}}',
    },
  ],
  [
    'spec.resources.requests.cpu',
    { container: 'resources: {requests: {cpu: 2}}', spec: 'resources: {requests: {cpu: 1}}' },
  ],
];
