import { formatBytes } from '@caulk/pod-spec';
import {
  apiAddressOf,
  type Config,
  formatCpuList,
  type Setting,
  SETTINGS,
  type Settings,
} from '@caulk/service';

type Fields = Record<string, unknown>;

/**
 * The settings in force, as a KubeletConfiguration. A field that Caulk does not act on is left
 * out, so that an audit is not told of a protection that is not there.
 */
export function kubeletConfigOf(config: Config): Fields {
  const values: Fields = { ...config, ...inKubeletForm(config) };
  const document: Fields = {};
  for (const [key, { field, secret }] of Object.entries<Setting<unknown>>(SETTINGS)) {
    const value = values[key];
    if (field === undefined || secret || value === undefined) continue;
    const path = field.split('.');
    const name = path.pop() ?? field;
    const group = path.reduce((parent, part) => (parent[part] ??= {}) as Fields, document);
    group[name] = key.endsWith('Ms') ? formatDuration(value as number) : value;
  }
  return document;
}

/** Those whose default depends on others, and those that Caulk holds in another type. */
function inKubeletForm(config: Config): Partial<Record<keyof Settings, unknown>> {
  const inCluster = config.kubeconfig !== undefined;
  const mode = config.authorizationMode ?? (inCluster ? 'Webhook' : 'AlwaysAllow');
  return {
    address: apiAddressOf(config),
    authorizationMode: mode,
    authenticationTokenWebhook:
      inCluster && (config.authenticationTokenWebhook ?? mode === 'Webhook'),
    streamingConnectionIdleTimeoutMs:
      config.streamIdleTimeoutMs ?? config.streamingConnectionIdleTimeoutMs,
    serializeImagePulls: config.serializeImagePulls ?? (config.maxParallelImagePulls ?? 1) <= 1,
    containerLogMaxSize: formatBytes(config.containerLogMaxSize),
    reservedSystemCpus: formatCpuList(config.reservedSystemCpus),
    evictionSoftGracePeriod: mapValues(config.evictionSoftGracePeriod, formatDuration),
    cpuManagerPolicyOptions: mapValues(config.cpuManagerPolicyOptions, String),
    topologyManagerPolicyOptions: mapValues(config.topologyManagerPolicyOptions, String),
  };
}

function mapValues<T>(map: Record<string, T>, format: (value: T) => string): Fields {
  return Object.fromEntries(Object.entries(map).map(([key, value]) => [key, format(value)]));
}

/** As Go prints one, since audits compare the text: `4h0m0s`. */
function formatDuration(ms: number): string {
  if (ms > 0 && ms < 1000) return `${ms}ms`;
  const hours = ms >= 3_600_000 ? `${Math.floor(ms / 3_600_000)}h` : '';
  const minutes = ms >= 60_000 ? `${Math.floor(ms / 60_000) % 60}m` : '';
  return `${hours}${minutes}${(ms % 60_000) / 1000}s`;
}
