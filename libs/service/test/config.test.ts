import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { ConfigError, loadConfig, SETTINGS, variableOf } from '../src/index.js';

const KUBEADM_CONFIG = join(import.meta.dirname, 'fixtures/kubeadm-config.yaml');
const HEAD = 'apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n';

function configFile(scope, content) {
  const file = join(tempDir(scope), 'config.yaml');
  writeFileSync(file, content);
  return file;
}

test("kubeadm's config file and command line parse, and its zeros mean the defaults", () => {
  const { config, warnings } = loadConfig(
    [
      '--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf',
      '--kubeconfig=/etc/kubernetes/kubelet.conf',
      `--config=${KUBEADM_CONFIG}`,
      '--container-runtime-endpoint=unix:///var/run/containerd/containerd.sock',
      '--pod-infra-container-image=example.test/pause:3.10',
      ...['--hostname-override', 'Edge-1', '--node-ip=192.0.2.7', '-v=2'],
    ],
    {},
  );
  expect(config).toMatchObject({
    nodeName: 'edge-1',
    nodeIp: ['192.0.2.7'],
    rootDir: '/var/lib/kubelet',
    staticPodPath: '/etc/kubernetes/manifests',
    containerRuntimeEndpoint: 'unix:///var/run/containerd/containerd.sock',
    runtimeRequestTimeoutMs: 120_000,
  });
  expect(warnings).toEqual([]);
});

test('a flag beats a variable, which beats a drop-in, which beats the file', async () => {
  await using scope = testScope();
  const file = configFile(scope, `${HEAD}healthzPort: 1\nstaticPodPath: pods\n`);
  const dropIns = join(file, '../conf.d');
  mkdirSync(dropIns);
  writeFileSync(join(dropIns, '10.conf'), `${HEAD}healthzPort: 2\n`);
  const port = (args, env = {}) => loadConfig(['--config', file, ...args], env).config.healthzPort;
  expect(port([], { CAULK_HEALTHZ_PORT: '' })).toBe(1);
  expect(port(['--config-dir', dropIns])).toBe(2);
  expect(port(['--config-dir', dropIns], { CAULK_HEALTHZ_PORT: '3' })).toBe(3);
  expect(port(['--healthz-port=0'], { CAULK_HEALTHZ_PORT: '3' })).toBe(0);
  expect(loadConfig([], { CAULK_CONFIG: file }).config.staticPodPath).toBe(join(file, '../pods'));
});

test.each([
  ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['a byte-order mark', (text) => `\uFEFF${text}`],
  ['UTF-16', (text) => Buffer.from(`\uFEFF${text}`, 'utf16le')],
  ['other documents round it', (text) => `---\nkind: ClusterConfiguration\n---\n${text}---\n`],
])('a config file with %s reads the same', async (_, vary) => {
  await using scope = testScope();
  const text = readFileSync(KUBEADM_CONFIG, 'utf8');
  const read = (file) => ({
    ...loadConfig(['--config', file, '--kubeconfig=/k'], {}).config,
    config: '',
  });
  expect(read(configFile(scope, vary(text)))).toEqual(read(KUBEADM_CONFIG));
});

test('lines inside brackets or quotes need no indentation, as for the kubelet', async () => {
  await using scope = testScope();
  const text = `${HEAD}clusterDNS: [\n192.0.2.1,\n192.0.2.2]\nstaticPodPath: "/a\nb"\nmaxPod: 3\n`;
  const file = configFile(scope, text);
  const { config, warnings } = loadConfig(['--config', file], {});
  expect(config).toMatchObject({ clusterDns: ['192.0.2.1', '192.0.2.2'], staticPodPath: '/a b' });
  expect(warnings).toEqual([expect.stringContaining(`${file}:8: there is no setting maxPod,`)]);
});

test.each([
  [['--rootdir=/x'], 'there is no flag --rootdir: did you mean --root-dir?'],
  [['--root-dir'], '--root-dir needs a value'],
  [['--root-dir', '--nats=x'], '--root-dir needs a value'],
  [['stray'], '"stray" is not a flag'],
  [['--eviction-hard=memory.availble<1Gi'], 'each key one of memory.available'],
  [['--eviction-soft=memory.available<1Gi'], 'give it an evictionSoftGracePeriod'],
  [['--cpu-manager-policy=static'], 'set reservedSystemCPUs'],
  [['--cpu-manager-policy-options=align-by-rack=true'], 'pairs out of full-pcpus-only'],
  [
    [
      '--cpu-manager-policy=static',
      '--reserved-cpus=0',
      '--cpu-manager-policy-options=full-pcpus-only=1,distribute-cpus-across-cores=1',
    ],
    'exclude each other',
  ],
  [['--image-credential-provider-config=/x'], 'need each other'],
  [['--pod-sysctls=vm.swappiness=1'], 'pairs of sysctls under'],
  [['--kubelet-cgroups=/../x'], 'it must be a cgroup'],
  [['--healthz-port=http'], '--healthz-port is "http": it must be a whole number from 0 to 65535'],
  [['--runtime-request-timeout=30'], 'it must be a duration with a unit'],
  [['--hostname-override=a.>'], 'it must be a host name'],
  [['--config=/no/such/file'], 'cannot read the config file /no/such/file'],
])('the command line %j is refused with its cause', (args, message) => {
  expect(() => loadConfig(args, {})).toThrow(ConfigError);
  expect(() => loadConfig(args, {})).toThrow(message);
});

test.each([
  [`${HEAD}healthzPort: [1]`, 'config.yaml:3: healthzPort is [1]: it must be a whole number'],
  [`${HEAD}shutdownGracePeriodCriticalPods: 5s`, 'is a part of shutdownGracePeriod'],
  [`${HEAD}clusterDNS: [\nmaxPods: 3\n`, 'config.yaml:4:'],
  [`${HEAD}a: b: c`, 'config.yaml:3:'],
  [`${HEAD}authentication: none`, 'authentication must hold fields'],
  [`\`\`\`yaml\n${HEAD}\`\`\`\n`, 'config.yaml:1: has a Markdown fence'],
  [`${HEAD}authentication:\n\u00a0\u00a0anonymous: {}`, 'config.yaml:4: has a no-break space'],
  [`${HEAD}# a\u00a0comment\nmaxPods:\u00a09`, 'config.yaml:4: has a no-break space'],
  [Buffer.from(`${HEAD}staticPodPath: /caf\xe9`, 'latin1'), 'config.yaml:3: is not UTF-8'],
  ['kind: Pod', 'is not a kubelet config'],
  ['', 'is not a kubelet config'],
  [HEAD + '#'.repeat(2 ** 20), 'larger than 1 MiB'],
])('bad config file %# is refused with its cause', async (content, message) => {
  await using scope = testScope();
  expect(() => loadConfig(['--config', configFile(scope, content)], {})).toThrow(message);
});

test('a misspelt field is a warning with the nearest name, and so is one that Caulk lacks', async () => {
  await using scope = testScope();
  const file = configFile(scope, `${HEAD}staticPodsPath: /x\ncpuCFSQuotaPeriod: 10ms\n`);
  expect(loadConfig(['--config', file], {}).warnings).toEqual([
    `${file}:3: there is no setting staticPodsPath, so it has no effect: did you mean staticPodPath?`,
    'Caulk does not act on these kubelet settings: cpuCFSQuotaPeriod',
  ]);
});

test("the kubelet's verbosity and podsPerCore decide the log level and maxPods", () => {
  const read = (...args) => loadConfig(args, {}).config;
  const levels = [read('-v=3'), read('-v=4'), read('-v=4', '--log-level=info')];
  expect(levels.map(({ logLevel }) => logLevel)).toEqual(['info', 'debug', 'info']);
  expect(read('--pods-per-core=1', '--max-pods=9999').maxPods).toBe(cpus().length);
  expect(read('--pods-per-core=200').maxPods).toBe(110);
});

test('no two settings share a flag, a field or a variable', () => {
  const names = Object.entries(SETTINGS).flatMap(([key, { flag, field }]) =>
    [flag && `--${flag}`, field, variableOf(key)].filter(Boolean),
  );
  expect(names).toEqual([...new Set(names)]);
});

test.each([
  ['--eviction-hard=memory.available<500m', 'did you mean 500Mi?'],
  ['--eviction-hard=containerfs.available<.5%', 'containerfs.available has no effect'],
  ['--feature-gates=NodeSwap=true,MemoryQoS=true', 'these feature gates: MemoryQoS'],
  [
    '--feature-gates=MemoryQoS=false,WatchList=false,SidecarContainers=false',
    'gates: SidecarContainers=false',
  ],
  ['--feature-gates=NodeSwop=true', 'NodeSwop (did you mean NodeSwap?)'],
  ['--event-qps=5', 'does not act on these kubelet settings: --event-qps'],
  [`--volume-plugin-dir=${import.meta.dirname}`, 'settings: --volume-plugin-dir'],
])('%s is a warning', (flag, message) => {
  expect(loadConfig([flag], {}).warnings).toEqual([expect.stringContaining(message)]);
});
