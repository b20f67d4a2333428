import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { program } from '../programs/find.js';
import { NODE_IP } from '../sandbox/command.js';
import { requireSandbox } from './containerd.js';
import { Daemon } from './daemon.js';
import { type Manifests, manifestsIn } from './manifests.js';
import { tempDir } from './temp-dir.js';

export const NODE_NAME = 'node';

/** A KubeletConfiguration that both the kubelet and Caulk run from in the sandbox. */
export function labKubeletConfig(overrides: object = {}): Record<string, unknown> {
  return {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    address: '127.0.0.1',
    authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
    authorization: { mode: 'AlwaysAllow' },
    cgroupsPerQOS: false,
    enforceNodeAllocatable: [],
    failSwapOn: false,
    oomScoreAdj: 0,
    maxOpenFiles: 20_000,
    makeIPTablesUtilChains: false,
    resolvConf: '',
    imageGCHighThresholdPercent: 100,
    ...overrides,
  };
}

export interface KubeletOptions {
  containerd: { endpoint: string };
  /** Overrides for `labKubeletConfig`. */
  config?: object;
  args?: readonly string[];
  /** Whatever this is, the kubelet looks for device plugins under /var/lib/kubelet. */
  rootDir?: string;
  manifestDir?: string;
}

export type LabKubelet = Daemon & Manifests & { rootDir: string; configFile: string };

/** A real kubelet on its default ports, with no control plane unless `args` names one. */
export async function startKubelet(scope: Scope, options: KubeletOptions): Promise<LabKubelet> {
  if (requireSandbox('the kubelet') === 'host') {
    throw new Error('the kubelet needs a sandbox with a private network');
  }
  const directory = tempDir(scope);
  const { containerd, config, args = [], rootDir = '/var/lib/kubelet' } = options;
  const manifests = manifestsIn(options.manifestDir ?? join(directory, 'manifests'));
  const configFile = join(directory, 'kubelet.json');
  const paths = {
    staticPodPath: manifests.manifestDir,
    containerRuntimeEndpoint: containerd.endpoint,
  };
  writeFileSync(configFile, JSON.stringify(labKubeletConfig({ ...paths, ...config })));
  const kubelet = new Daemon(scope, {
    label: 'kubelet',
    command: program('kubelet'),
    args: [
      `--config=${configFile}`,
      `--root-dir=${rootDir}`,
      `--cert-dir=${rootDir}/pki`,
      `--hostname-override=${NODE_NAME}`,
      // Or it asks DNS, which nobody answers here.
      `--node-ip=${NODE_IP}`,
      // It would make the default one, under /usr, on the host.
      `--volume-plugin-dir=${directory}/volume-plugins`,
      ...args,
    ],
    ready: (started) => started.waitForOutput('Starting Kubelet Plugin Manager'),
  });
  await kubelet.start();
  return Object.assign(kubelet, manifests, { rootDir, configFile });
}
