import { isIPv6 } from 'node:net';
import { mountAt, unmountWithin } from '@caulk/node';
import type { Context, Mounter } from './context.js';
import type { Place } from './layout.js';
import { DIRECTORY_MODE, measureMount, removeMountPoint } from './mount-points.js';

/** As long as mount.nfs itself keeps trying. */
const MOUNT_TIMEOUT_MS = 130_000;

export function nfsMounter({ env, layout, service }: Context, place: Place): Mounter {
  const path = layout.podVolume(place);
  return {
    place,
    path,
    key: `nfs/${place.volume}`,

    async setUp(attempt) {
      const { readOnly, running, volume } = attempt.wish;
      const { source, mountOptions } = volume;
      if (source.kind !== 'nfs' || (running && (await mountAt(env.disk, path)))) return;
      const server = isIPv6(source.server) ? `[${source.server}]` : source.server;
      if (server.startsWith('-')) throw new Error(`${server} is not the name of an NFS server`);
      const options = [...mountOptions, ...(readOnly ? ['ro'] : [])];
      const args = ['-t', 'nfs', ...(options.length > 0 ? ['-o', options.join(',')] : [])];
      // An earlier edit of a manifest that keeps its UID may have named another export.
      await unmountWithin(attempt.settling, env, path);
      await env.disk.makeDirectory(path, DIRECTORY_MODE);
      attempt.awaiting(`the NFS server ${server}`);
      const { mounterPath } = service.config;
      // GKE's takes the word `mount` first, and runs that of a file system of its own.
      const first = mounterPath ? 'mount' : '--no-canonicalize';
      await env.programs.run(
        attempt.settling,
        mounterPath ?? 'mount',
        [first, ...args, `${server}:${source.path}`, path],
        MOUNT_TIMEOUT_MS,
      );
    },

    async tearDown(scope) {
      await unmountWithin(scope, env, path);
      await removeMountPoint(env.disk, path);
    },

    measure: (scope) => measureMount(scope, env, path),
  };
}
