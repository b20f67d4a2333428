import { statfsSync } from 'node:fs';
import { release, totalmem } from 'node:os';
import { realEnv } from '@caulk/env/real';
import { completeConfig } from '@caulk/service';
import { expect, test } from 'vitest';
import {
  checkNodeRequirements,
  MOUNT_TABLE,
  readCgroupLayout,
  readDiskSignals,
  readMemorySignal,
  readNodeInfo,
  readWorkingSet,
} from '../src/index.js';

const V2 = '1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n';
const HYBRID = `1 0 0:1 / /sys/fs/cgroup ro - tmpfs tmpfs ro
2 1 0:2 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
3 1 0:3 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
`;

const HYBRID_MEMORY = `${HYBRID}4 1 0:4 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n`;

function envWith(files) {
  const now = { read: (path) => files[path], kindOf: (path) => files[path] && 'directory' };
  return { ...realEnv, disk: { now } };
}

test.for([
  [V2, 2, '/sys/fs/cgroup'],
  [HYBRID, 1, '/sys/fs/cgroup/cpu,cpuacct'],
])('the mount table says which cgroups the settings are held to (%#)', ([table, version, cpu]) => {
  const env = envWith({
    [MOUNT_TABLE]: table,
    '/sys/fs/cgroup/cgroup.controllers': 'cpu memory\n',
    [`${cpu}/daemons`]: 'there',
  });
  const check = (fields) => () => checkNodeRequirements(env, completeConfig(fields));
  const reserved = { enforceNodeAllocatable: ['kube-reserved'] };
  expect(readCgroupLayout(env, '/').version).toBe(version);
  expect(check({ ...reserved, kubeReservedCgroup: '/daemons' })).not.toThrow();
  expect(check({ ...reserved, kubeReservedCgroup: '/absent' })).toThrow('no cgroup /absent');
  if (version === 1) expect(check({ failCgroupV1: true })).toThrow('has cgroup v1');
  else expect(check({ failCgroupV1: true })).not.toThrow();
});

test.runIf(process.platform === 'linux')("the facts agree with Node's own", () => {
  const config = completeConfig({ rootDir: import.meta.dirname });
  const signals = {
    ...readMemorySignal(realEnv, readCgroupLayout(realEnv, '/')),
    ...readDiskSignals(realEnv, 'nodefs', config.rootDir),
    ...readDiskSignals(realEnv, 'imagefs', '/absent'),
  };
  const { blocks, bsize } = statfsSync(config.rootDir);
  expect(readNodeInfo(realEnv, config).kernelVersion).toBe(release());
  expect(signals['nodefs.available'].capacity).toBe(blocks * bsize);
  expect(signals['memory.available'].available).toBeGreaterThan(totalmem() / 1000);
  expect(signals['memory.available'].available).toBeLessThan(totalmem());
  expect(signals).not.toHaveProperty(['imagefs.available']);
});

test.for([
  [
    HYBRID_MEMORY,
    '/',
    {
      'memory/memory.usage_in_bytes': '900',
      'memory/memory.stat': 'inactive_file 1\ntotal_inactive_file 200\n',
    },
    700,
  ],
  [V2, '/', { 'memory.stat': 'anon 500\nfile 400\nanon_thp 7\ninactive_file 300\n' }, 600],
  [
    V2,
    '/kubepods',
    { 'kubepods/memory.current': '100', 'kubepods/memory.stat': 'anon 1\ninactive_file 300\n' },
    0,
  ],
  [V2, '/absent', {}, undefined],
])('a working set leaves out only inactive cache (%#)', ([table, path, files, bytes]) => {
  const env = envWith({
    [MOUNT_TABLE]: table,
    '/sys/fs/cgroup/cgroup.controllers': 'memory\n',
    ...Object.fromEntries(
      Object.entries(files).map(([name, text]) => [`/sys/fs/cgroup/${name}`, text]),
    ),
  });
  expect(readWorkingSet(env, readCgroupLayout(env, '/'), path)).toBe(bytes);
});
