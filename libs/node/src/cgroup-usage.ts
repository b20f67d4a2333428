import { join } from 'node:path';
import type { Env } from '@caulk/env';
import type { CgroupLayout } from './cgroups.js';
import { known, readKernelFile } from './figures.js';

/** The ends of cAdvisor's names, in its units. */
export type CgroupFigure =
  | `cpu_${'usage' | 'user' | 'system' | 'cfs_throttled'}_seconds_total`
  | `cpu_cfs_${'periods' | 'throttled_periods'}_total`
  | `memory_${'usage' | 'max_usage' | 'working_set' | 'total_active_file' | 'total_inactive_file'}_bytes`
  | `memory_${'rss' | 'cache' | 'swap' | 'mapped_file' | 'kernel_usage' | 'failcnt'}`
  | `pressure_${'cpu' | 'memory' | 'io'}_${'waiting' | 'stalled'}_seconds_total`
  | `spec_cpu_${'period' | 'quota' | 'shares'}`
  | `spec_memory_${'limit' | 'swap_limit' | 'reservation_limit'}_bytes`
  | 'oom_events_total'
  | 'processes'
  | 'threads'
  | 'threads_max';

export type DiskIoFigure = `fs_${'reads' | 'writes'}${'' | '_bytes'}_total`;

type Reading = Partial<Record<CgroupFigure, number | undefined>>;
type DiskIo = Partial<Record<DiskIoFigure, number>>;

export interface CgroupReading {
  figures: Partial<Record<CgroupFigure, number>>;
  /** By `MAJOR:MINOR`. */
  diskIo: Map<string, DiskIo>;
  /** Those in the cgroup itself, and not below it. */
  pids: string[];
}

/** v1 has no word for "no limit", only a number above this. */
const UNLIMITED = 2 ** 62;
const TICKS_PER_SECOND = 100;

/** The files of one cgroup, each in the tree of the controller that its name begins with. */
class Files {
  readonly #env: Env;
  readonly #layout: CgroupLayout;
  readonly #path: string;

  constructor(env: Env, layout: CgroupLayout, path: string) {
    this.#env = env;
    this.#layout = layout;
    this.#path = path;
  }

  text(file: string, controller = file.slice(0, file.indexOf('.'))): string | undefined {
    const { version, root, controllers } = this.#layout;
    // v2 has some files whether or not their controller is on.
    const tree = version === 2 ? root : controllers.get(controller);
    return tree && readKernelFile(this.#env, join(tree, this.#path, file));
  }

  number(file: string): number | undefined {
    const text = this.text(file);
    return text ? Number(text) : undefined;
  }

  /** 0 stands for none. */
  limit(file: string): number | undefined {
    const value = this.number(file);
    return value === undefined || value < UNLIMITED ? value : 0;
  }

  /** A file with a name and a number on each line. */
  table(file: string): Partial<Record<string, number>> {
    const rows = (this.text(file) ?? '').split('\n').map((line) => line.split(' '));
    return Object.fromEntries(rows.map(([name = '', value]) => [name, Number(value)]));
  }
}

/** It blocks, for a fraction of a millisecond. Undefined if there is no such cgroup. */
export function readCgroup(
  env: Env,
  layout: CgroupLayout,
  path: string,
): CgroupReading | undefined {
  const files = new Files(env, layout, path);
  const isV1 = layout.version === 1;
  const reading = isV1 ? readV1(files) : readV2(files);
  const diskIo = isV1 ? diskIoV1(files) : diskIoV2(files);
  const threads = { threads: files.number('pids.current'), threads_max: files.limit('pids.max') };
  // Read last, so that a cgroup that went meanwhile does not leave half of its figures.
  const members = files.text('cgroup.procs', 'cpu');
  if (members === undefined) return undefined;
  const pids = members.match(/\d+/g) ?? [];
  const { memory_usage_bytes: used, memory_total_inactive_file_bytes: inactive = 0 } = reading;
  const figures = known<CgroupFigure>({
    ...reading,
    ...threads,
    memory_working_set_bytes: used && Math.max(0, used - inactive),
    processes: pids.length,
  });
  return { figures, diskIo, pids };
}

function per(unitsPerSecond: number, value: number | undefined): number | undefined {
  return value && value / unitsPerSecond;
}

/** Only a cgroup with a quota has these, so that a ratio of the two counts never divides by 0. */
function throttling(
  quota: number | undefined,
  stat: Partial<Record<string, number>>,
  seconds: number | undefined,
): Reading {
  if (!(quota !== undefined && quota > 0)) return {};
  return {
    spec_cpu_quota: quota,
    cpu_cfs_periods_total: stat.nr_periods,
    cpu_cfs_throttled_periods_total: stat.nr_throttled,
    cpu_cfs_throttled_seconds_total: seconds,
  };
}

function readV1(files: Files): Reading {
  const cpu = files.table('cpu.stat');
  const ticks = files.table('cpuacct.stat');
  const memory = files.table('memory.stat');
  return {
    cpu_usage_seconds_total: per(1e9, files.number('cpuacct.usage')),
    cpu_user_seconds_total: per(TICKS_PER_SECOND, ticks.user),
    cpu_system_seconds_total: per(TICKS_PER_SECOND, ticks.system),
    ...throttling(files.number('cpu.cfs_quota_us'), cpu, per(1e9, cpu.throttled_time)),
    spec_cpu_period: files.number('cpu.cfs_period_us'),
    spec_cpu_shares: files.number('cpu.shares'),
    memory_usage_bytes: files.number('memory.usage_in_bytes'),
    memory_max_usage_bytes: files.number('memory.max_usage_in_bytes'),
    memory_total_active_file_bytes: memory.total_active_file,
    memory_total_inactive_file_bytes: memory.total_inactive_file,
    memory_rss: memory.total_rss,
    memory_cache: memory.total_cache,
    memory_swap: memory.total_swap,
    memory_mapped_file: memory.total_mapped_file,
    memory_kernel_usage: files.number('memory.kmem.usage_in_bytes'),
    memory_failcnt: files.number('memory.failcnt'),
    oom_events_total: files.table('memory.oom_control').oom_kill,
    spec_memory_limit_bytes: files.limit('memory.limit_in_bytes'),
    spec_memory_swap_limit_bytes: files.limit('memory.memsw.limit_in_bytes'),
    spec_memory_reservation_limit_bytes: files.limit('memory.soft_limit_in_bytes'),
  };
}

function readV2(files: Files): Reading {
  const cpu = files.table('cpu.stat');
  const memory = files.table('memory.stat');
  const events = files.table('memory.events');
  const [quota, period] = files.text('cpu.max')?.split(' ').map(Number) ?? [];
  const weight = files.number('cpu.weight');
  return {
    cpu_usage_seconds_total: per(1e6, cpu.usage_usec),
    cpu_user_seconds_total: per(1e6, cpu.user_usec),
    cpu_system_seconds_total: per(1e6, cpu.system_usec),
    ...throttling(quota, cpu, per(1e6, cpu.throttled_usec)),
    spec_cpu_period: period,
    // The reverse of `cpuWeight`.
    spec_cpu_shares: weight && 2 + Math.floor(((weight - 1) * 262_142) / 9999),
    // The top of the tree has no sum.
    memory_usage_bytes:
      files.number('memory.current') ?? (memory.anon && memory.anon + (memory.file ?? 0)),
    memory_max_usage_bytes: files.number('memory.peak'),
    memory_total_active_file_bytes: memory.active_file,
    memory_total_inactive_file_bytes: memory.inactive_file,
    memory_rss: memory.anon,
    memory_cache: memory.file,
    memory_swap: files.number('memory.swap.current'),
    memory_mapped_file: memory.file_mapped,
    memory_kernel_usage: memory.kernel,
    memory_failcnt: events.max,
    oom_events_total: events.oom_kill,
    spec_memory_limit_bytes: files.limit('memory.max'),
    spec_memory_swap_limit_bytes: files.limit('memory.swap.max'),
    spec_memory_reservation_limit_bytes: files.limit('memory.min'),
    ...pressureOf(files),
  };
}

function pressureOf(files: Files): Reading {
  const reading: Reading = {};
  for (const resource of ['cpu', 'memory', 'io'] as const) {
    for (const [, who, total] of files
      .text(`${resource}.pressure`)
      ?.matchAll(/^(some|full) .*total=(\d+)/gm) ?? []) {
      reading[`pressure_${resource}_${who === 'some' ? 'waiting' : 'stalled'}_seconds_total`] =
        Number(total) / 1e6;
    }
  }
  return reading;
}

function diskIoV1(files: Files): Map<string, DiskIo> {
  const devices = new Map<string, DiskIo>();
  for (const [file, unit] of [
    ['io_serviced', ''],
    ['io_service_bytes', '_bytes'],
  ] as const) {
    const text = files.text(`blkio.throttle.${file}_recursive`) ?? '';
    for (const [, device = '', way, value] of text.matchAll(/^(\d+:\d+) (Read|Write) (\d+)/gm)) {
      const figure = `fs_${way === 'Read' ? 'reads' : 'writes'}${unit}_total`;
      devices.set(device, { ...devices.get(device), [figure]: Number(value) });
    }
  }
  return devices;
}

function diskIoV2(files: Files): Map<string, DiskIo> {
  // A device with no traffic is named with no line of its own, before the next one.
  const lines = files
    .text('io.stat')
    ?.matchAll(/(\d+:\d+) rbytes=(\d+) wbytes=(\d+) rios=(\d+) wios=(\d+)/g);
  return new Map(
    [...(lines ?? [])].map(([, device = '', readBytes, writtenBytes, reads, writes]) => [
      device,
      {
        fs_reads_bytes_total: Number(readBytes),
        fs_writes_bytes_total: Number(writtenBytes),
        fs_reads_total: Number(reads),
        fs_writes_total: Number(writes),
      },
    ]),
  );
}
