import type { VolumeStats, VolumeView } from '@caulk/contracts';
import { Gauge, Histogram, type Service } from '@caulk/service';
import { PLUGINS } from './layout.js';

type About = Pick<VolumeView, 'kind' | 'driver'>;
type Operation = 'volume_mount' | 'volume_unmount' | 'unmount_device';

export interface Metrics {
  timed(operation: Operation, about: About, work: () => Promise<void>): Promise<void>;
}

const FIGURES: [string, keyof VolumeStats, string][] = [
  ['capacity_bytes', 'capacityBytes', "A claim's size."],
  ['available_bytes', 'availableBytes', 'The bytes that are free in a claim.'],
  ['used_bytes', 'usedBytes', 'The bytes that are used in a claim.'],
  ['inodes', 'inodes', "A claim's inodes."],
  ['inodes_free', 'inodesFree', 'The inodes that are free in a claim.'],
  ['inodes_used', 'inodesUsed', 'The inodes that are used in a claim.'],
];

/** The kubelet's metrics, under its names. */
export function createMetrics(
  { metrics, scope: { clock } }: Service,
  views: () => VolumeView[],
  isRegistered: (driver: string) => boolean,
): Metrics {
  const registers = [metrics];
  // A label is kept for good, and any name can be written into a volume.
  const pluginOf = ({ kind, driver = '' }: About): string =>
    isRegistered(driver) ? `${PLUGINS[kind]}:${driver}` : PLUGINS[kind];

  for (const [suffix, figure, help] of FIGURES) {
    new Gauge({
      name: `kubelet_volume_stats_${suffix}`,
      help,
      labelNames: ['namespace', 'persistentvolumeclaim'],
      registers,
      collect() {
        this.reset();
        for (const { claim, stats } of views()) {
          const value = stats?.[figure];
          if (!claim || value === undefined) continue;
          this.set({ namespace: claim.namespace, persistentvolumeclaim: claim.name }, value);
        }
      },
    });
  }
  new Gauge({
    name: 'volume_manager_total_volumes',
    help: "Pods' volumes that are wanted, and that are mounted.",
    labelNames: ['plugin_name', 'state'],
    registers,
    collect() {
      this.reset();
      for (const view of views()) {
        const count = (state: string): void => this.inc({ plugin_name: pluginOf(view), state });
        if (view.state === 'mounting' || view.state === 'mounted') count('desired_state_of_world');
        if (view.state !== 'mounting') count('actual_state_of_world');
      }
    },
  });
  const durations = new Histogram({
    name: 'storage_operation_duration_seconds',
    help: 'How long a mount, an unmount or an unstage took.',
    labelNames: ['operation_name', 'volume_plugin', 'status', 'migrated'],
    buckets: [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 25, 50, 120, 300, 600],
    registers,
  });
  return {
    async timed(operation, about, work) {
      const startedAt = clock.monotonic();
      let status = 'fail-unknown';
      try {
        await work();
        status = 'success';
      } finally {
        const labels = {
          operation_name: operation,
          volume_plugin: pluginOf(about),
          status,
          migrated: 'false',
        };
        durations.observe(labels, (clock.monotonic() - startedAt) / 1000);
      }
    },
  };
}
