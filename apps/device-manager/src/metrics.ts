import { checkDevicePlugin, DEVICE_PLUGIN_VERSION } from '@caulk/plugin-client';
import { Counter, Histogram, type Registry } from '@caulk/service';

const MAX_RESOURCE_LABELS = 256;

export type PodResourcesCall = 'list' | 'get' | 'get_allocatable';

export interface DeviceMetrics {
  registration: (resource: string) => void;
  allocation: (resource: string, seconds: number) => void;
  podResources: (call: PodResourcesCall, version: string, failed: boolean) => void;
}

/** The kubelet's metrics, under its names. */
export function createMetrics(registry: Registry): DeviceMetrics {
  const registers = [registry];
  const labelled = new Set<string>();
  // A label is kept for good, and a plugin chooses the name.
  const labelOf = (resource: string): { resource_name: string } => {
    if (labelled.size < MAX_RESOURCE_LABELS && isValid(resource)) labelled.add(resource);
    return { resource_name: labelled.has(resource) ? resource : 'other' };
  };
  const registrations = new Counter({
    name: 'kubelet_device_plugin_registration_total',
    help: 'Register calls on kubelet.sock, failed ones too.',
    labelNames: ['resource_name'],
    registers,
  });
  const allocations = new Histogram({
    name: 'kubelet_device_plugin_alloc_duration_seconds',
    help: "How long a device plugin's Allocate took.",
    labelNames: ['resource_name'],
    registers,
  });
  const counter = (suffix: string, help: string): Counter => {
    const name = `kubelet_pod_resources_endpoint_${suffix}`;
    return new Counter({ name, help, labelNames: ['server_api_version'], registers });
  };
  const pairOf = (call: PodResourcesCall): Record<'requests' | 'errors', Counter> => ({
    requests: counter(`requests_${call}`, `PodResources ${call} calls.`),
    errors: counter(`errors_${call}`, `PodResources ${call} calls that failed.`),
  });
  const total = counter('requests_total', 'PodResources calls.');
  const calls = {
    list: pairOf('list'),
    get: pairOf('get'),
    get_allocatable: pairOf('get_allocatable'),
  };
  return {
    registration: (resource) => registrations.inc(labelOf(resource)),
    allocation: (resource, seconds) => allocations.observe(labelOf(resource), seconds),
    podResources(call, version, failed) {
      const labels = { server_api_version: version };
      total.inc(labels);
      calls[call].requests.inc(labels);
      calls[call].errors.inc(labels, failed ? 1 : 0);
    },
  };
}

function isValid(resource: string): boolean {
  try {
    checkDevicePlugin(resource, [DEVICE_PLUGIN_VERSION]);
    return true;
  } catch {
    return false;
  }
}
