import { createHash } from 'node:crypto';
import { existsSync, realpathSync } from 'node:fs';
import { cpus } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { API_SETTINGS } from './api.js';
import { CLUSTER_SETTINGS } from './cluster.js';
import { DEVICE_SETTINGS } from './devices.js';
import { DEFAULT_EVICTION_HARD, EVICTION_SETTINGS } from './eviction.js';
import { HOST_SETTINGS } from './host.js';
import { IMAGE_SETTINGS } from './images.js';
import { NODE_SETTINGS } from './node.js';
import { PINNING_SETTINGS } from './pinning.js';
import { POD_SETTINGS } from './pods.js';
import { PROCESS_SETTINGS } from './process.js';

export const SETTINGS = {
  ...NODE_SETTINGS,
  ...PROCESS_SETTINGS,
  ...DEVICE_SETTINGS,
  ...PINNING_SETTINGS,
  ...POD_SETTINGS,
  ...EVICTION_SETTINGS,
  ...HOST_SETTINGS,
  ...IMAGE_SETTINGS,
  ...API_SETTINGS,
  ...CLUSTER_SETTINGS,
};

export type Settings = { [Key in keyof typeof SETTINGS]: (typeof SETTINGS)[Key]['default'] };

export type Config = Readonly<Settings> & {
  /** Marks this agent's sandboxes. It comes from the root directory, so it outlives a wiped one. */
  readonly agentId: string;
};

/** The defaults, with the given settings over them. */
export function completeConfig(given: Partial<Settings>): Config {
  const defaults = Object.entries(SETTINGS).map(([key, setting]) => [key, setting.default]);
  const settings = { ...(Object.fromEntries(defaults) as Settings), ...given };
  if (settings.mergeDefaultEvictionSettings) {
    settings.evictionHard = { ...DEFAULT_EVICTION_HARD, ...settings.evictionHard };
  }
  if (settings.reservedSystemCpus.length > 0) {
    const cpu = String(settings.reservedSystemCpus.length);
    settings.kubeReserved = { ...settings.kubeReserved, cpu: '0' };
    settings.systemReserved = { ...settings.systemReserved, cpu };
  }
  if (settings.podsPerCore > 0) {
    settings.maxPods = Math.min(settings.maxPods, settings.podsPerCore * cpus().length);
  }
  const agentId = createHash('sha256')
    .update(realPathOf(settings.rootDir))
    .digest('hex')
    .slice(0, 12);
  return { ...settings, agentId };
}

/** One directory is one agent, however it is spelled, and before it is made. */
function realPathOf(path: string): string {
  if (existsSync(path) || dirname(path) === path) return realpathSync(path);
  return join(realPathOf(dirname(path)), basename(path));
}
