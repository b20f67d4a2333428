import type { NodeUsage } from '@caulk/contracts';
import type { CgroupFigure, DiskIoFigure, NetworkFigure } from '@caulk/node';
import { family, pageOf, pairsOf } from './exposition.js';

const OF_CGROUP: Record<CgroupFigure | 'start_time_seconds' | 'last_seen', string> = {
  cpu_usage_seconds_total: 'CPU time used.',
  cpu_user_seconds_total: 'CPU time used outside the kernel.',
  cpu_system_seconds_total: 'CPU time used in the kernel.',
  cpu_cfs_periods_total: 'Periods of the CPU quota in which it ran.',
  cpu_cfs_throttled_periods_total: 'Periods in which it used up its CPU quota.',
  cpu_cfs_throttled_seconds_total: 'Time that it was held back by its CPU quota.',
  memory_usage_bytes: 'Memory in use, with all cache.',
  memory_max_usage_bytes: 'The most memory that has been in use.',
  memory_working_set_bytes: 'Memory in use, less the cache that is first to be dropped.',
  memory_total_active_file_bytes: 'Cache that was used lately.',
  memory_total_inactive_file_bytes: 'Cache that is first to be dropped.',
  memory_rss: 'Bytes of anonymous memory.',
  memory_cache: 'Bytes of cached files, with shared memory.',
  memory_swap: 'Bytes in swap.',
  memory_mapped_file: 'Bytes of mapped files.',
  memory_kernel_usage: "Bytes of the kernel's memory.",
  memory_failcnt: 'Times that it came up against its memory limit.',
  oom_events_total: 'Processes that the OOM killer has ended.',
  pressure_cpu_waiting_seconds_total: 'Time in which some task waited for a CPU.',
  pressure_cpu_stalled_seconds_total: 'Time in which all tasks waited for a CPU.',
  pressure_memory_waiting_seconds_total: 'Time in which some task waited for memory.',
  pressure_memory_stalled_seconds_total: 'Time in which all tasks waited for memory.',
  pressure_io_waiting_seconds_total: 'Time in which some task waited for a disk.',
  pressure_io_stalled_seconds_total: 'Time in which all tasks waited for a disk.',
  processes: 'Processes in the cgroup itself.',
  threads: 'Threads in the cgroup and below it.',
  threads_max: 'The limit on threads, or 0.',
  spec_cpu_period: 'The period of the CPU quota, in microseconds.',
  spec_cpu_quota: 'The CPU time allowed in each period, in microseconds.',
  spec_cpu_shares: 'Its weight among its siblings.',
  spec_memory_limit_bytes: 'The memory limit, or 0.',
  spec_memory_swap_limit_bytes: 'The swap limit, or 0. On cgroup v1 it includes memory.',
  spec_memory_reservation_limit_bytes: 'The memory that is kept for it, or 0.',
  start_time_seconds: 'When it started, since 1970.',
  last_seen: 'When it was read, in seconds since 1970.',
};

const OF_DEVICE: Record<
  DiskIoFigure | `fs_${'usage_bytes' | 'limit_bytes' | 'inodes_total' | 'inodes_free'}`,
  string
> = {
  fs_reads_total: 'Reads from the device.',
  fs_writes_total: 'Writes to the device.',
  fs_reads_bytes_total: 'Bytes read from the device.',
  fs_writes_bytes_total: 'Bytes written to the device.',
  fs_usage_bytes: 'The used space of the file system.',
  fs_limit_bytes: 'The size of the file system.',
  fs_inodes_total: 'The inodes of the file system.',
  fs_inodes_free: 'The free inodes of the file system.',
};

const OF_INTERFACE: Record<NetworkFigure, string> = {
  network_receive_bytes_total: 'Bytes received.',
  network_receive_packets_total: 'Packets received.',
  network_receive_packets_dropped_total: 'Incoming packets that were dropped.',
  network_receive_errors_total: 'Errors in receiving.',
  network_transmit_bytes_total: 'Bytes sent.',
  network_transmit_packets_total: 'Packets sent.',
  network_transmit_packets_dropped_total: 'Outgoing packets that were dropped.',
  network_transmit_errors_total: 'Errors in sending.',
};

const OF_MACHINE = {
  cpu_cores: 'Logical CPUs.',
  cpu_physical_cores: 'Physical cores.',
  cpu_sockets: 'CPU sockets.',
  memory_bytes: 'Installed memory.',
  swap_bytes: 'Swap space.',
};

/** Labels, as they are printed between the braces, and figures. */
type Series = readonly [pairs: string, figures: Partial<Record<string, number>>];

function typeOf(figure: string): string {
  if (figure === 'fs_inodes_total') return 'gauge';
  return figure.endsWith('_total') || figure === 'memory_failcnt' ? 'counter' : 'gauge';
}

function* families(
  prefix: string,
  helps: Record<string, string>,
  series: Series[],
): Generator<string> {
  for (const [figure, help] of Object.entries(helps)) {
    const more = figure === 'cpu_usage_seconds_total' ? ',cpu="total"' : '';
    const values = series.flatMap(([pairs, { [figure]: value }]) =>
      value === undefined ? [] : `{${pairs}${more}} ${value}`,
    );
    yield pageOf(family(`${prefix}_${figure}`, typeOf(figure), help, values));
  }
}

/**
 * One family at a time, as a full node's page has megabytes. It has no timestamps, so Prometheus
 * ends a gone pod's series at the next scrape, and not five minutes later.
 */
export function* cadvisorMetrics({ machine, cgroups }: NodeUsage): Generator<string> {
  const by = (label: string, part: 'devices' | 'interfaces'): Series[] =>
    cgroups.flatMap((cgroup) =>
      Object.entries(cgroup[part]).map(([name, figures]): Series => [
        pairsOf({ ...cgroup.labels, [label]: name }),
        figures,
      ]),
    );
  yield* families(
    'container',
    OF_CGROUP,
    cgroups.map(({ labels, figures }) => [pairsOf(labels), figures]),
  );
  yield* families('container', OF_DEVICE, by('device', 'devices'));
  yield* families('container', OF_INTERFACE, by('interface', 'interfaces'));
  yield* families('machine', OF_MACHINE, [[pairsOf(machine.labels), machine.figures]]);
}
