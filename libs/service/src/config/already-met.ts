import { existsSync, readdirSync } from 'node:fs';
import { boolean, parseDuration } from './value-types.js';

type Test = (value: unknown) => boolean;

const always: Test = () => true;
const isOn: Test = (value) => boolean.read(value, '') === true;
const isOff: Test = (value) => boolean.read(value, '') === false;

function hasNoDrivers(directory: unknown): boolean {
  try {
    return !existsSync(String(directory)) || readdirSync(String(directory)).length === 0;
  } catch {
    return false;
  }
}

const ROWS: [names: string, test: Test][] = [
  // The kubelet takes these and does nothing with them.
  ['hairpinMode --hairpin-mode iptablesDropBit iptablesMasqueradeBit', always],
  ['--cloud-config --pod-infra-container-image', always],
  ['--container-runtime', (value) => value === 'remote'],
  // These tune polls and buffers, where Caulk acts at once.
  ['kernelMemcgNotification --kernel-memcg-notification containerLogMaxWorkers', always],
  ['cpuManagerReconcilePeriod --cpu-manager-reconcile-period', always],
  ['logging.flushFrequency logging.options --log-flush-frequency', always],
  ['syncFrequency --sync-frequency', (value) => (parseDuration(value) ?? 0) >= 60_000],
  // It matters only with staticPodURL, which has its own warning.
  ['httpCheckFrequency --http-check-frequency', always],
  ['enableControllerAttachDetach --enable-controller-attach-detach --register-schedulable', isOn],
  ['enableProfilingHandler enableDebugFlagsHandler enableSystemLogQuery', isOff],
  ['enableContentionProfiling --contention-profiling runOnce --runonce', isOff],
  ['cpuCFSQuotaPeriod --cpu-cfs-quota-period', (value) => parseDuration(value) === 100],
  ['configMapAndSecretChangeDetectionStrategy', (value) => value === 'Watch'],
  // Events go one at a time, with repeats merged. Only a limit below the kubelet's own asks for more.
  ['eventRecordQPS --event-qps', (value) => Number(value) === 0 || Number(value) >= 50],
  ['eventBurst --event-burst', (value) => Number(value) >= 100],
  ['volumePluginDir --volume-plugin-dir', hasNoDrivers],
];

/** Whether a kubelet setting that Caulk lacks asks, with this value, for what it does anyway. */
export function isAlreadyMet(name: string, value: unknown): boolean {
  return ROWS.some(([names, test]) => names.split(' ').includes(name) && test(value));
}
