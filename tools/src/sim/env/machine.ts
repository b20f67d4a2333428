import type { Machine } from '@caulk/env';
import type { FileSystem } from './file-system.js';
import type { Kernel } from './kernel.js';

export const CGROUP_ROOT = '/sys/fs/cgroup';
export const BLOCK_DEVICES = '/sys/block';
/** Where a file server is mounted. */
export const FILE_SERVER = '/mnt/nfs';

export const MACHINE: Machine = {
  cpuCount: () => 4,
  memoryBytes: () => 8 * 1024 ** 3,
  interfaces: () => new Map([['eth0', ['192.0.2.7']]]),
  homeDirectory: () => '/root',
};

const DIRECTORIES = [
  '/dev',
  '/proc',
  '/run',
  '/var/log',
  '/var/lib/containerd',
  BLOCK_DEVICES,
  CGROUP_ROOT,
  FILE_SERVER,
];

const ON_DISK = {
  '/etc/resolv.conf': 'nameserver 192.0.2.53\n',
  '/sys/devices/system/cpu/online': '0-3\n',
  '/etc/hosts': '127.0.0.1 localhost\n',
};

const IN_PROC = {
  '/proc/sys/kernel/pid_max': '4194304\n',
  '/proc/sys/kernel/threads-max': '62000\n',
  '/proc/net/route':
    'Iface Destination Gateway Flags RefCnt Use Metric Mask\neth0 00000000 010200C0 0003 0 0 0 00000000\n',
};

export function install(files: FileSystem): void {
  for (const path of DIRECTORIES) files.makeDirectory(path);
  for (const [path, content] of Object.entries(ON_DISK)) files.put(path, content);
}

export function mountKernelFiles({ files, random, scheduler }: Kernel): void {
  const bootedAt = scheduler.now;
  files.mount('/proc', 'proc');
  files.mount('/run', 'tmpfs');
  files.mount(BLOCK_DEVICES, 'sysfs');
  files.mount(CGROUP_ROOT, 'cgroup2');
  files.mount(FILE_SERVER, 'nfs');
  for (const [path, content] of Object.entries(IN_PROC)) files.put(path, content);
  files.put('/proc/sys/kernel/random/boot_id', `${random.hex(32)}\n`);
  files.put('/proc/uptime', '').generate = () =>
    `${((scheduler.now - bootedAt) / 1000).toFixed(2)} 0.00\n`;
  files.put('/proc/self/mountinfo', '').generate = () =>
    files.mounts
      .map(({ path, within, root: { device } }, index) => {
        return `${index + 1} 1 0:${device.id} ${within} ${path} rw shared:1 - ${device.type} none rw\n`;
      })
      .join('');
}
