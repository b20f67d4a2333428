import { cgroupSettings, chooseNodeIPs, parseDefaultRoutes, sliceProperties } from '@caulk/node';
import { expand } from '@caulk/pod-spec';
import { SecurityProfile_ProfileType as ProfileType } from '@caulk/proto/cri';
import { loadConfig } from '@caulk/service';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { machineVerdict } from '../../src/admission/machine.js';
import { toContainerConfig } from '../../src/cri/container.js';
import { parseResolvConf, podDns } from '../../src/cri/dns.js';
import { containerEnvironment } from '../../src/cri/environment.js';
import { kernelHostname } from '../../src/cri/network.js';
import { containerResources } from '../../src/cri/resources.js';
import { toSandboxConfig } from '../../src/cri/sandbox.js';
import { containerSecurity, sandboxSecurity } from '../../src/cri/security.js';
import { cgroupPath, podCgroup, sharedCgroups } from '../../src/resources/cgroups/plan.js';
import { whyNoCdi } from '../../src/runtime/features.js';
import { GIB, IMAGE, nodeWith, podWith } from '../resources/support.js';

// The parity test compares the common cases with the kubelet. These are what it cannot reach.

const main = (pod) => pod.spec.containers[0];
const limited = { resources: { limits: { cpu: '255m', memory: '1Gi' } } };

describe('variables', () => {
  test('any text survives expansion once its dollars are doubled', () => {
    const text = fc.string({ unit: fc.constantFrom('$', '(', ')', 'A', ' ') });
    fc.assert(
      fc.property(text, (each) => expand(each.split('$').join('$$'), () => 'x') === each),
      { seed: 1 },
    );
  });

  test('an absent limit reads as what the node has for pods', () => {
    const env = ['memory', 'ephemeral-storage'].map((name) => ({
      name: name.slice(0, 3),
      valueFrom: { resourceFieldRef: { resource: `limits.${name}`, divisor: '1Mi' } },
    }));
    const pod = podWith({}, { env });
    const node = nodeWith({ kubeReserved: { memory: '1Gi' } });
    expect([...containerEnvironment(node, pod, main(pod), []).values()]).toEqual(['7068', '92160']);
  });

  test('variables that double each other are refused before they fill memory', () => {
    const doubling = Array.from({ length: 60 }, () => ({ name: 'A', value: '$(A)$(A)' }));
    const pod = podWith({}, { env: [{ name: 'A', value: 'a' }, ...doubling] });
    expect(() => containerEnvironment(nodeWith(), pod, main(pod), [])).toThrow('128 KiB');
  });
});

test("a container gets its devices, and the pod's own settings win", () => {
  const pod = podWith({}, { command: ['use', '$(GPU)'], env: [{ name: 'MODE', value: 'pod' }] });
  const node = nodeWith();
  const devices = {
    name: 'main',
    devices: [],
    envs: [
      { name: 'GPU', value: '0,1' },
      { name: 'MODE', value: 'plugin' },
    ],
    mounts: [{ containerPath: '/lib/gpu', hostPath: '/opt/gpu', readOnly: true }],
    deviceNodes: [{ containerPath: '/dev/gpu', hostPath: '/dev/gpu0', permissions: 'rw' }],
    annotations: { 'a.test/gpu': '0', 'io.kubernetes.container.restartCount': '9' },
    cdiDevices: ['a.test/gpu=0'],
  };
  const request = { container: main(pod), restartCount: 2, podIPs: [], image: IMAGE };
  const environment = containerEnvironment(node, pod, main(pod), []);
  expect(
    toContainerConfig(node, { pod, run: 7 }, request, environment, [{ devices }]),
  ).toMatchObject({
    command: ['use', '0,1'],
    envs: [
      { key: 'GPU', value: '0,1' },
      { key: 'MODE', value: 'pod' },
    ],
    mounts: [{ containerPath: '/lib/gpu', hostPath: '/opt/gpu', readonly: true }],
    devices: devices.deviceNodes,
    CDIDevices: [{ name: 'a.test/gpu=0' }],
    annotations: { 'a.test/gpu': '0', 'io.kubernetes.container.restartCount': '2' },
    labels: { 'io.caulk.run': '7', 'io.caulk.agent': node.config.agentId },
  });
});

test("a pod's labels cannot claim another run", () => {
  const pod = podWith({}, {}, { labels: { 'io.caulk.run': '1' } });
  const place = { attempt: 0, logDirectory: '', cgroupParent: '', dnsConfig: parseResolvConf('') };
  expect(toSandboxConfig(nodeWith(), { pod, run: 7 }, place).labels['io.caulk.run']).toBe('7');
});

test.each([
  ['containerd', '1.6.20~ds1', '', 'has no CDI'],
  ['containerd', 'v1.7.1', '', 'has no CDI'],
  ['containerd', 'v1.7.2', '{"enableCDI":false}', 'enable_cdi'],
  ['containerd', 'v2.0.0', '{"enableCDI":true}', 'usable'],
  ['cri-o', '1.30.1', '', 'usable'],
  ['other', '9.0.0', '', 'has no CDI'],
])('CDI in %s %s %s: %s', (name, version, config, outcome) => {
  expect(whyNoCdi(name, version, config) ?? 'usable').toContain(outcome);
});

describe('security', () => {
  test("the image's user counts where the pod names none", () => {
    const pod = podWith({ securityContext: { runAsNonRoot: true } });
    const withUser = (user, each = pod) =>
      containerSecurity(nodeWith(), each, main(each), { ...IMAGE, ...user });
    expect(withUser({ uid: 7n }).runAsUser).toEqual({ value: 7n });
    expect(() => withUser({ uid: 0n })).toThrow('image will run as root');
    expect(() => withUser({ username: 'app' })).toThrow('non-numeric user (app)');
    expect(withUser({ username: 'app' }, podWith())).toMatchObject({
      runAsUser: undefined,
      runAsUsername: 'app',
    });
  });

  test('a group without a user is not sent for the sandbox', () => {
    expect(sandboxSecurity(podWith({ securityContext: { runAsGroup: 5 } })).runAsGroup).toBe(
      undefined,
    );
  });

  test('seccompDefault, AppArmor and SELinux reach the runtime', () => {
    const pod = podWith(
      { securityContext: { seLinuxOptions: { level: 's0:c1' } } },
      {},
      { annotations: { 'container.apparmor.security.beta.kubernetes.io/main': 'localhost/web' } },
    );
    const node = nodeWith({ seccompDefault: true }, { appArmor: true, seLinux: true });
    expect(machineVerdict(node, pod)).toBeUndefined();
    expect(containerSecurity(node, pod, main(pod), IMAGE)).toMatchObject({
      seccomp: { profileType: ProfileType.RuntimeDefault },
      apparmor: { profileType: ProfileType.Localhost, localhostRef: 'web' },
      apparmorProfile: 'localhost/web',
      selinuxOptions: { level: 's0:c1' },
    });
  });

  const context = (securityContext) => podWith({ securityContext });
  const hugePages = { resources: { limits: { memory: '1Gi', 'hugepages-2Mi': '4Mi' } } };
  test.each([
    ['AppArmor', context({ appArmorProfile: { type: 'RuntimeDefault' } }), nodeWith()],
    ['SysctlForbidden', context({ sysctls: [{ name: 'kernel.msgmax', value: '1' }] }), nodeWith()],
    ['CgroupUnavailable', podWith({}, limited), nodeWith({}, { controllers: new Set(['cpu']) })],
    ['CgroupUnavailable', podWith(), nodeWith({ podPidsLimit: 9, cgroupsPerQos: false })],
    ['OutOfhugepages-2Mi', podWith({}, hugePages), nodeWith()],
  ])('a pod that the machine cannot honour waits with %s', (reason, pod, node) => {
    expect(machineVerdict(node, pod)).toMatchObject({ reason });
  });

  test('a sysctl of the whole machine cannot be allowed', () => {
    expect(() => loadConfig(['--allowed-unsafe-sysctls=kernel.*'], {})).toThrow('kernel.shm');
  });

  test('huge pages of a size that is not asked for are limited to nothing', () => {
    const pod = podWith({}, hugePages);
    const node = nodeWith(
      {},
      {
        hugePages: new Map([
          [2n << 20n, GIB],
          [GIB, GIB],
        ]),
      },
    );
    expect(machineVerdict(node, pod)).toBeUndefined();
    expect(containerResources(node, pod, main(pod)).hugepageLimits).toEqual([
      { pageSize: '2MB', limit: 4n << 20n },
      { pageSize: '1GB', limit: 0n },
    ]);
    expect(cgroupSettings(2, podCgroup(node, pod).limits).slice(-2)).toMatchObject([
      { file: 'hugetlb.2MB.max', value: '4194304' },
      { file: 'hugetlb.1GB.max', value: '0' },
    ]);
  });
});

describe('cgroups', () => {
  const pod = podWith({}, limited, { uid: 'ab-cd' });

  test('v2 has its own files, no swap, and kills a container whole', () => {
    const node = nodeWith({ podPidsLimit: 9 }, { cgroupVersion: 2 });
    const { limits } = podCgroup(node, pod);
    expect(cgroupSettings(2, limits).map(({ file, value }) => `${file}=${value}`)).toEqual([
      'cpu.weight=10',
      'cpu.max=25500 100000',
      'memory.max=1073741824',
      'pids.max=9',
    ]);
    expect(Object.fromEntries(sliceProperties(2, limits))).toMatchObject({
      CPUWeight: 10n,
      CPUQuotaPerSecUSec: 260_000n,
      MemoryMax: GIB,
    });
    expect(containerResources(node, pod, main(pod))).toMatchObject({
      memorySwapLimitInBytes: 0n,
      unified: { 'memory.oom.group': '1', 'memory.swap.max': '0' },
    });
  });

  test.each([
    ['cgroupfs', '/', '/kubepods/podab-cd'],
    ['cgroupfs', '/a/b/', '/a/b/kubepods/podab-cd'],
    ['systemd', '/', '/kubepods.slice/kubepods-podab_cd.slice'],
    ['systemd', '/a.slice', '/a.slice/a-kubepods.slice/a-kubepods-podab_cd.slice'],
  ])('%s under %s', (driver, cgroupRoot, path) => {
    expect(cgroupPath(driver, podCgroup(nodeWith({ cgroupRoot }), pod).name)).toBe(path);
  });

  test('cpuCFSQuota: false lifts CPU limits', () => {
    const node = nodeWith({ cpuCfsQuota: false });
    expect(podCgroup(node, pod).limits.cpuQuotaUs).toBe(undefined);
    expect(containerResources(node, pod, main(pod)).cpuQuota).toBe(0n);
  });

  test('reservations that leave nothing are refused', () => {
    expect(() => sharedCgroups(nodeWith({ kubeReserved: { memory: '8Gi' } }), 0n)).toThrow('lower');
  });
});

describe('network', () => {
  test('what a resolver has no room for is left out and named', () => {
    const host = parseResolvConf([1, 2, 3, 4].map((n) => `nameserver 192.0.2.${n}\r\n`).join(''));
    expect(podDns(nodeWith(), podWith(), host)).toEqual({
      dns: { servers: ['192.0.2.1', '192.0.2.2', '192.0.2.3'], searches: [], options: [] },
      omitted: ['192.0.2.4'],
    });
  });

  test("with resolvConf empty, a pod gets nothing of the node's", () => {
    const { dns } = podDns(nodeWith({ resolvConf: '' }), podWith(), parseResolvConf(''));
    expect(dns).toEqual({ servers: ['127.0.0.1'], searches: ['.'], options: [] });
  });

  test('a full name that the kernel would refuse is explained', () => {
    const pod = podWith({ subdomain: 'a'.repeat(50), setHostnameAsFQDN: true });
    expect(() => kernelHostname(pod, 'cluster.local')).toThrow('setHostnameAsFQDN');
  });

  test("the node's address is that of the best default route", () => {
    const routes = parseDefaultRoutes(
      4,
      'Iface Destination Gateway Flags RefCnt Use Metric Mask\nwlan0 00000000 01 3 0 0 600 00000000\neth0 00000000 01 3 0 0 100 00000000\ncni0 0000580A 00 1 0 0 0 0000FFFF\n',
    );
    const addresses = new Map([
      ['lo', ['127.0.0.1']],
      ['cni0', ['10.88.0.1']],
      ['wlan0', ['192.0.2.9']],
      ['eth0', ['fe80::1', '2001:db8::1', '192.0.2.1']],
    ]);
    const choose = (given, four = routes) =>
      chooseNodeIPs(given, 'node', { addresses, defaultRoutes: { 4: four, 6: four } });
    expect(choose([])).toEqual(['192.0.2.1']);
    expect(choose(['::'])).toEqual(['2001:db8::1']);
    expect(choose(['192.0.2.5', '2001:db8::5'])).toEqual(['192.0.2.5', '2001:db8::5']);
    expect(choose([], [])).toEqual(['192.0.2.9']);
  });
});
