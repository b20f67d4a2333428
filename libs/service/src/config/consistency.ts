import { milliValue } from '@caulk/pod-spec';
import type { Config } from '../settings/index.js';
import { ConfigError } from './errors.js';
import { reviewFeatureGates } from './feature-gates.js';

const EXCLUSIVE_OPTIONS = [
  ['distribute-cpus-across-numa', 'prefer-align-cpus-by-uncorecache'],
  ['distribute-cpus-across-cores', 'prefer-align-cpus-by-uncorecache'],
  ['distribute-cpus-across-cores', 'distribute-cpus-across-numa'],
  ['distribute-cpus-across-cores', 'full-pcpus-only'],
] as const;

function* contradictions(config: Config): Generator<string> {
  if (config.bootstrapKubeconfig !== undefined && config.kubeconfig === undefined) {
    yield '--bootstrap-kubeconfig needs --kubeconfig, the file that it will write';
  }
  if (!config.imageCredentialProviderConfig !== !config.imageCredentialProviderBinDir) {
    yield '--image-credential-provider-config and --image-credential-provider-bin-dir need each other: give both';
  }
  for (const signal of Object.keys(config.evictionSoft)) {
    if (!(signal in config.evictionSoftGracePeriod))
      yield `evictionSoft has ${signal}: give it an evictionSoftGracePeriod`;
  }
  const { shutdownGracePeriodMs: totalMs, shutdownGracePeriodCriticalPodsMs: criticalMs } = config;
  if (criticalMs > totalMs) {
    yield 'shutdownGracePeriodCriticalPods is a part of shutdownGracePeriod, and so must not be longer';
  }
  if (totalMs > 0 && config.shutdownGracePeriodByPodPriority.length > 0) {
    yield 'shutdownGracePeriodByPodPriority replaces shutdownGracePeriod: remove one of them';
  }
  const { cpuManagerPolicy, cpuManagerPolicyOptions: options } = config;
  const reserved = milliValue(config.kubeReserved.cpu) + milliValue(config.systemReserved.cpu);
  if (cpuManagerPolicy === 'static' && reserved === 0n) {
    yield 'cpuManagerPolicy static must leave some CPUs to share: set reservedSystemCPUs, or the cpu of kubeReserved or systemReserved';
  }
  if (cpuManagerPolicy === 'none' && Object.keys(options).length > 0) {
    yield 'cpuManagerPolicyOptions need cpuManagerPolicy: static';
  }
  for (const [one, other] of EXCLUSIVE_OPTIONS) {
    if (options[one] && options[other]) yield `${one} and ${other} exclude each other: remove one`;
  }
  if (options['align-by-socket'] && config.topologyManagerPolicy === 'single-numa-node') {
    yield 'align-by-socket lets a container span NUMA nodes: remove it, or use topologyManagerPolicy: restricted';
  }
  if (config.systemCgroups === '/')
    yield 'systemCgroups must not be the root cgroup: name another, such as /system';
}

/** Throws if settings contradict each other. Returns a warning for each part that has no effect. */
export function checkConsistency(config: Config): string[] {
  const [contradiction] = contradictions(config);
  if (contradiction) throw new ConfigError(contradiction);
  const signals = Object.keys({ ...config.evictionHard, ...config.evictionSoft }).filter((name) =>
    name.startsWith('containerfs.'),
  );
  const fractions = [
    ...Object.entries(config.evictionHard),
    ...Object.entries(config.evictionSoft),
  ].filter(([, below]) => below.endsWith('m'));
  return [
    ...fractions.map(
      ([name, below]) =>
        `the threshold ${below} of ${name} is in thousandths, and protects nothing: did you mean ${below.slice(0, -1)}Mi?`,
    ),
    ...reviewFeatureGates(config.featureGates),
    ...signals.map(
      (name) => `${name} has no effect: writable layers have the thresholds of imagefs`,
    ),
  ];
}
