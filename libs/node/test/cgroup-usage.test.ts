import { realEnv } from '@caulk/env/real';
import { expect, test } from 'vitest';
import { MOUNT_TABLE, readCgroup, readCgroupLayout, readNetworkUsage } from '../src/index.js';

const V2 = '1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n';
const V1 = `1 0 0:1 / /sys/fs/cgroup ro - tmpfs tmpfs ro
2 1 0:2 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
3 1 0:3 / /sys/fs/cgroup/blkio rw - cgroup cgroup rw,blkio
`;

function envWith(files) {
  const read = (path) => {
    if (files[path] instanceof Error) throw files[path];
    return files[path];
  };
  return { ...realEnv, disk: { now: { read } } };
}

function readFrom(mounts, path, files) {
  const placed = Object.entries(files).map(([name, text]) => [`/sys/fs/cgroup/${name}`, text]);
  const env = envWith({ [MOUNT_TABLE]: mounts, ...Object.fromEntries(placed) });
  return readCgroup(env, readCgroupLayout(env, '/'), path);
}

const inV2 = (files) =>
  readFrom(
    V2,
    '/a',
    Object.fromEntries(Object.entries(files).map(([name, text]) => [`a/${name}`, text])),
  );
const failure = (code) => Object.assign(new Error(code), { code });

const CONTAINER = {
  'cgroup.procs': '41\n42\n',
  'cpu.stat':
    'usage_usec 2500000\nuser_usec 2000000\nsystem_usec 500000\nnr_periods 90\nnr_throttled 30\nthrottled_usec 1250000\n',
  'cpu.max': '50000 100000\n',
  'cpu.weight': '20\n',
  'cpu.pressure':
    'some avg10=0.10 avg60=0.00 avg300=0.00 total=3000000\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=1000000\n',
  'memory.current': '9000\n',
  'memory.peak': '9500\n',
  'memory.stat':
    'anon 5000\nfile 3000\nkernel 1000\nfile_mapped 700\ninactive_anon 1\ninactive_file 2000\nactive_file 1000\n',
  'memory.events': 'low 0\nhigh 0\nmax 4\noom 2\noom_kill 1\n',
  'memory.max': '16384\n',
  'memory.min': '0\n',
  'memory.swap.current': '64\n',
  'memory.swap.max': 'max\n',
  'pids.current': '7\n',
  'pids.max': 'max\n',
  'io.stat': '7:0 8:0 rbytes=4096 wbytes=8192 rios=1 wios=2 dbytes=0 dios=0\n',
};

test("a cgroup of v2 has cAdvisor's figures, in its units", () => {
  expect(inV2(CONTAINER)).toEqual({
    pids: ['41', '42'],
    figures: {
      cpu_usage_seconds_total: 2.5,
      cpu_user_seconds_total: 2,
      cpu_system_seconds_total: 0.5,
      cpu_cfs_periods_total: 90,
      cpu_cfs_throttled_periods_total: 30,
      cpu_cfs_throttled_seconds_total: 1.25,
      pressure_cpu_waiting_seconds_total: 3,
      pressure_cpu_stalled_seconds_total: 1,
      spec_cpu_quota: 50_000,
      spec_cpu_period: 100_000,
      spec_cpu_shares: 500,
      memory_usage_bytes: 9000,
      memory_max_usage_bytes: 9500,
      memory_working_set_bytes: 7000,
      memory_total_active_file_bytes: 1000,
      memory_total_inactive_file_bytes: 2000,
      memory_rss: 5000,
      memory_cache: 3000,
      memory_swap: 64,
      memory_mapped_file: 700,
      memory_kernel_usage: 1000,
      memory_failcnt: 4,
      oom_events_total: 1,
      spec_memory_limit_bytes: 16_384,
      spec_memory_swap_limit_bytes: 0,
      spec_memory_reservation_limit_bytes: 0,
      processes: 2,
      threads: 7,
      threads_max: 0,
    },
    diskIo: new Map([
      [
        '8:0',
        {
          fs_reads_bytes_total: 4096,
          fs_writes_bytes_total: 8192,
          fs_reads_total: 1,
          fs_writes_total: 2,
        },
      ],
    ]),
  });
});

test('one with no quota has no figures of throttling', () => {
  const { figures } = inV2({ ...CONTAINER, 'cpu.max': 'max 100000\n' });
  expect(Object.keys(figures).filter((name) => /cfs|quota/.test(name))).toEqual([]);
  expect(figures.spec_cpu_period).toBe(100_000);
});

test('the root of v2 has no sum of its memory, and what the kernel does not keep is left out', () => {
  const { figures } = readFrom(V2, '/', {
    'cgroup.procs': '',
    'memory.stat': CONTAINER['memory.stat'],
    'cpu.pressure': failure('ENOTSUP'),
  });
  expect(figures).toMatchObject({
    memory_usage_bytes: 8000,
    memory_working_set_bytes: 6000,
    processes: 0,
  });
  expect(Object.keys(figures).filter((name) => !/^(memory_|processes)/.test(name))).toEqual([]);
});

test('a cgroup that goes while it is read has nothing, and another failure is not hidden', () => {
  expect(
    inV2({ ...CONTAINER, 'io.stat': failure('ENODEV'), 'cgroup.procs': undefined }),
  ).toBeUndefined();
  expect(() => inV2({ ...CONTAINER, 'cpu.stat': failure('EMFILE') })).toThrow('EMFILE');
});

test('on v1 each file is in the tree of its controller', () => {
  const io = (read, written) =>
    `8:0 Read ${read}\n8:0 Write ${written}\n8:0 Sync 9\n8:0 Total 9\nTotal 9\n`;
  expect(
    readFrom(V1, '/a', {
      'cpu,cpuacct/a/cgroup.procs': '',
      'cpu,cpuacct/a/cpuacct.usage': '1500000000\n',
      'cpu,cpuacct/a/cpuacct.stat': 'user 100\nsystem 50\n',
      'cpu,cpuacct/a/cpu.cfs_quota_us': '-1\n',
      'blkio/a/blkio.throttle.io_serviced_recursive': io(1, 2),
      'blkio/a/blkio.throttle.io_service_bytes_recursive': io(4096, 8192),
    }),
  ).toEqual({
    pids: [],
    figures: {
      cpu_usage_seconds_total: 1.5,
      cpu_user_seconds_total: 1,
      cpu_system_seconds_total: 0.5,
      processes: 0,
    },
    diskIo: inV2(CONTAINER).diskIo,
  });
});

test("a namespace's traffic leaves out the loopback and pods' own links", () => {
  const row = (name) => `${name}:1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16\n`;
  const text = `Inter-|   Receive\n face |bytes\n${['    lo', 'veth12', '  eth0'].map(row).join('')}`;
  expect(readNetworkUsage(envWith({ '/proc/7/net/dev': text }), '7')).toEqual({
    eth0: {
      network_receive_bytes_total: 1,
      network_receive_packets_total: 2,
      network_receive_errors_total: 3,
      network_receive_packets_dropped_total: 4,
      network_transmit_bytes_total: 9,
      network_transmit_packets_total: 10,
      network_transmit_errors_total: 11,
      network_transmit_packets_dropped_total: 12,
    },
  });
});
