import { join } from 'node:path';
import type { Env } from '@caulk/env';
import type { Config } from '@caulk/service';

const GO_ARCHITECTURES: Record<string, string> = { x64: 'amd64', ia32: '386', ppc64: 'ppc64le' };

export const ARCHITECTURE = GO_ARCHITECTURES[process.arch] ?? process.arch;

/** By the names of a Node's `status.nodeInfo`. */
export type NodeInfo = Record<string, string>;

/** What stays the same until a reboot. */
export function readNodeInfo({ disk }: Env, { hostRoot }: Config): NodeInfo {
  const textOf = (path: string): string => {
    try {
      return disk.now.read(path)?.trim() ?? '';
    } catch {
      // Only root may read some of these, and a node works without any of them.
      return '';
    }
  };
  const onHost = (path: string): string => textOf(join(hostRoot, path));
  const osRelease = onHost('etc/os-release') || onHost('usr/lib/os-release');
  const machineID = onHost('etc/machine-id');
  return {
    architecture: ARCHITECTURE,
    bootID: textOf('/proc/sys/kernel/random/boot_id'),
    kernelVersion: textOf('/proc/sys/kernel/osrelease'),
    machineID,
    operatingSystem: 'linux',
    osImage: /^PRETTY_NAME="?(.*?)"?$/m.exec(osRelease)?.[1] ?? 'Unknown',
    systemUUID: onHost('sys/class/dmi/id/product_uuid') || machineID,
  };
}

/** How many directories one user may watch. */
export function readMaxInotifyWatches({ disk }: Env): number {
  return Number(disk.now.read('/proc/sys/fs/inotify/max_user_watches') ?? 0);
}
