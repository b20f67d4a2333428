import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { overlay, runOk, spawnOwned, tempDir } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { container, linesOf, POLITE } from '../cluster/support.js';

/**
 * The lab's kernel has no NFS, so `mount -t nfs` finds this in place of the real helper. It binds
 * the export's directory, once the file `silent` is not there, and notes its arguments in `calls`.
 */
const MOUNT_NFS = `#!/bin/sh
export=\${1##*:}
echo "$*" >> "$export/calls"
while [ -e "$export/silent" ]; do sleep 0.2; done
exec mount -nc --bind "$export" "$2"
`;

/** In the sandbox's own view of /sbin. */
export const addMountHelper = (scope) => overlay(scope, '/sbin/', { 'mount.nfs': MOUNT_NFS });

/** Mounts a file system whose server never answers. Resolves to the server. */
async function hangAt(scope, path) {
  const mount = 'mount -inc -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung "$0"';
  const server = spawnOwned(scope, 'sh', [
    '-ec',
    `exec 3<>/dev/fuse; ${mount}; echo hung; exec sleep 9999`,
    path,
  ]);
  await server.waitForOutput('hung');
  return server;
}

export function nfsStories(story) {
  const mountOf = (scene, volume, pod?) =>
    join(scene.podDir(pod), 'volumes/kubernetes.io~nfs', volume);

  story(
    'nfs',
    'an export is mounted with its options, and one that is no longer mounted counts as unmounted',
    async (scene) => {
      const path = scene.addDirectory();
      await scene.addClaim({ nfs: { server: '::1', path }, mountOptions: ['hard', 'nfsvers=4.1'] });
      const running = await scene.runPod({ securityContext: { fsGroup: 2000 } });
      const target = mountOf(scene, 'pv-nfs');
      expect(linesOf(join(path, 'calls'))).toEqual([
        expect.stringContaining(`[::1]:${path} ${target} `),
      ]);
      expect(linesOf(join(path, 'calls'))[0]).toMatch(/-o rw,hard,nfsvers=4.1$/);
      expect(await scene.lab.sh(running, 'stat -c %g /data/kept; cat /data/kept')).toBe(
        '0\nprecious',
      );
      await runOk(scene.scope, 'umount', ['-n', target]);
    },
  );

  story(
    'dead',
    'dead servers hold up only their own pods, which can still be removed',
    async (scene) => {
      // More than Node has threads for the disk.
      const exports = [0, 1, 2, 3, 4].map(() => scene.addDirectory());
      const volumes = exports.map((path, index) => ({
        name: `v${index}`,
        nfs: { server: '127.0.0.1', path, readOnly: true },
      }));
      const volumeMounts = volumes.map(({ name }) => ({ name, mountPath: `/${name}` }));
      await scene.runPod({ volumes, containers: [container(POLITE, { volumeMounts })] });
      expect(linesOf(join(exports[0], 'calls'))).toEqual([
        expect.stringMatching(/^127.0.0.1:.* -o ro$/),
      ]);
      for (const { name } of volumes) await hangAt(scene.scope, mountOf(scene, name));

      const [silent, hung] = [scene.addDirectory(), tempDir(scene.scope)];
      writeFileSync(join(silent, 'silent'), '');
      await scene.addPod({
        name: 'dead-at-mount',
        volume: { nfs: { server: '127.0.0.1', path: silent } },
      });
      const server = await hangAt(scene.scope, hung);
      const claims = volumes.map(({ name }) => `dead-${name}`);
      for (const name of claims)
        await scene.addClaim({ local: { path: join(hung, name) } }, { name });
      await scene.addPod({
        name: 'dead-local',
        volumes: volumes.map(({ name }, index) => ({
          name,
          persistentVolumeClaim: { claimName: claims[index] },
        })),
        containers: [container(POLITE, { volumeMounts })],
      });
      await scene.waits(/^FailedMount: .*waiting for the NFS server 127.0.0.1/, 'dead-at-mount');
      await scene.waits(/^FailedMount/, 'dead-local');

      await scene.addClaim({ local: { path: scene.addDirectory() } }, { name: 'dead-neighbour' });
      await scene.runPod({ name: 'dead-neighbour', claim: 'dead-neighbour' });
      expect(JSON.parse(await scene.lab.askNode('/stats/summary')).pods).not.toEqual([]);
      await Promise.all(
        ['dead-neighbour', 'dead', 'dead-local'].map((name) => scene.removePod(name)),
      );
      expect(server.running).toBe(true);

      rmSync(join(silent, 'silent'));
      await scene.ready('dead-at-mount');
    },
  );
}
