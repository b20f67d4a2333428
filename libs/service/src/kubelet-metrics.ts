import { KUBERNETES_VERSION } from '@caulk/contracts';
import { Counter, exponentialBuckets, Gauge, Histogram, type Registry } from 'prom-client';

export type RuntimeCallListener = (method: string, seconds: number, failed: boolean) => void;

/** Every service has these, so that alerts can join on them whichever is away. */
export function addIdentityMetrics(registry: Registry, nodeName: string): void {
  const registers = [registry];
  new Gauge({
    name: 'kubelet_node_name',
    help: "Always 1. Its label is the node's name.",
    labelNames: ['node'],
    registers,
  }).set({ node: nodeName }, 1);
  const { major, minor, gitVersion } = KUBERNETES_VERSION;
  new Gauge({
    name: 'kubernetes_build_info',
    help: 'Always 1. Its labels name the release whose kubelet Caulk stands in for.',
    labelNames: ['git_version', 'major', 'minor'],
    registers,
  }).set({ git_version: gitVersion, major, minor }, 1);
}

/** Several services call the runtime. One sum would fall when one restarts, so each has its own series. */
export function addRuntimeMetrics(registry: Registry, service: string): RuntimeCallListener {
  const common = { labelNames: ['operation_type', 'service'], registers: [registry] };
  const calls = new Counter({
    name: 'kubelet_runtime_operations_total',
    help: 'Calls to the container runtime.',
    ...common,
  });
  const errors = new Counter({
    name: 'kubelet_runtime_operations_errors_total',
    help: 'Calls to the container runtime that failed.',
    ...common,
  });
  const durations = new Histogram({
    name: 'kubelet_runtime_operations_duration_seconds',
    help: 'How long a call to the container runtime took.',
    buckets: exponentialBuckets(0.005, 2.5, 14),
    ...common,
  });
  return (method, seconds, failed) => {
    const labels = { operation_type: operationOf(method), service };
    calls.inc(labels);
    if (failed) errors.inc(labels);
    durations.observe(labels, seconds);
  };
}

/** The kubelet's name for a CRI method: `listPodSandbox` is `list_podsandbox`. */
function operationOf(method: string): string {
  if (method === 'updateContainerResources') return 'update_container';
  return method.replace('Sandbox', 'sandbox').replace(/[A-Z]/g, '_$&').toLowerCase();
}
