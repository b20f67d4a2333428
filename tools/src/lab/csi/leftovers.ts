import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { loopDevicesUnder } from '../loop-devices.js';
import { mountsUnder } from '../temp-dir.js';
import type { LabCsiDriver } from './driver.js';

/** Directories that all volumes of a kind, or of a driver, share. The kubelet leaves them too. */
const SHARED = [
  /^plugins\/kubernetes\.io(\/csi(\/[^/]+)?)?$/,
  /^plugins\/kubernetes\.io\/csi\/volumeDevices\/(staging|publish)$/,
  /^plugins\/kubernetes\.io\/local-volume(\/mounts)?$/,
  /^plugins\/kubernetes\.io~local-volume(\/volumeDevices)?$/,
];

/** What is at and below `path` in the root directory. It never looks into a mount. */
export function pathsUnder(rootDir: string, path: string): string[] {
  const mounts = new Set(mountsUnder(rootDir));
  const walk = (at: string): string[] => {
    if (mounts.has(join(rootDir, at))) return [at];
    try {
      const entries = readdirSync(join(rootDir, at), { withFileTypes: true });
      return [
        at,
        ...entries.flatMap((entry) =>
          entry.isDirectory() ? walk(join(at, entry.name)) : [join(at, entry.name)],
        ),
      ];
    } catch {
      // It was removed on the way.
      return [];
    }
  };
  return walk(path);
}

/**
 * What volumes have left on a node with no pods, a line for each: mounts, loop devices, directories,
 * records, and connections to the drivers.
 */
export function volumeLeftovers(rootDir: string, drivers: readonly LabCsiDriver[] = []): string[] {
  const pods = join(rootDir, 'pods');
  const paths = ['plugins/kubernetes.io', 'plugins/kubernetes.io~local-volume']
    .flatMap((path) => pathsUnder(rootDir, path))
    .filter((path) => !SHARED.some((pattern) => pattern.test(path)));
  return [
    ...mountsUnder(rootDir)
      .filter((path) => path !== rootDir)
      .map((path) => `mount ${path}`),
    ...[rootDir, ...drivers.map(({ directory }) => directory)]
      .flatMap(loopDevicesUnder)
      .map(({ device, file }) => `loop device ${device} over ${file}`),
    ...(existsSync(pods) ? readdirSync(pods) : []).map((uid) => `directory pods/${uid}`),
    ...paths.map((path) => `${path.endsWith('.json') ? 'record' : 'directory'} ${path}`),
    ...drivers
      .filter((driver) => driver.openConnections > 0)
      .map((driver) => `${driver.openConnections} connections to ${driver.name}`),
  ];
}
