import { programFiles, mountsUnder, run, runOk, shimProcesses } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { APPS, containerIdOf, workload } from '../cluster/support.js';
import { soon } from './lab.js';

const IMAGE = 'localhost/redis:1';

/** A StatefulSet of one Redis, on a volume that is attached and staged. */
export async function startDatabase(scene) {
  const { lab, id } = scene;
  const name = `${id}-0`;
  await lab.containerd.importImage({
    name: IMAGE,
    files: programFiles('redis-check-rdb', 'bin/redis-server'),
  });
  await scene.addDriver({ object: { attachRequired: true } });
  await scene.addVolume({ name: `data-${name}`, csi: { fsType: 'ext4' } });
  const redis = {
    name: 'redis',
    image: IMAGE,
    command: 'redis-server --dir /data --appendonly yes --appendfsync always'.split(' '),
    volumeMounts: [{ name: 'data', mountPath: '/data' }],
  };
  const claim = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
  await lab.create(
    `${APPS}/statefulsets`,
    workload(
      id,
      { containers: [redis], securityContext: { runAsUser: 999, fsGroup: 999 } },
      { serviceName: id, volumeClaimTemplates: [{ metadata: { name: 'data' }, spec: claim }] },
    ),
  );
  const ask = (pod, command) =>
    lab.sh(pod, `printf '${command}\\r\\nQUIT\\r\\n' | nc 127.0.0.1 6379`);
  const written = [];

  return {
    name,
    handle: `h-data-${name}`,

    /** Checks that it has all that was written, and adds an entry. Resolves to its container's ID. */
    async holdsAll(entry) {
      const pod = await soon(async () => {
        const found = await scene.ready(name);
        expect(await ask(found, 'PING')).toContain('+PONG');
        return found;
      });
      scene.pods.set(name, pod);
      expect((await ask(pod, 'LRANGE story 0 -1')).match(/^[a-z-]+/gm) ?? []).toEqual(written);
      expect(await ask(pod, `RPUSH story ${entry}`)).toContain(`:${written.push(entry)}`);
      return containerIdOf(pod);
    },

    /** Resolves once the controller has made its successor. */
    async deletePod() {
      const uidOf = async () => (await lab.getPod(name))?.metadata.uid;
      const before = await uidOf();
      await scene.remove(name);
      await soon(async () => expect([before, undefined]).not.toContain(await uidOf()));
    },

    async remove() {
      await lab.remove(`${APPS}/statefulsets/${id}`);
      await scene.gone(name);
    },
  };
}

/** With the agent dead: what a power cut does to containers, the driver and mounts. */
async function cutPower({ scope, lab: { containerd, rootDir }, driver }) {
  await driver.leave();
  await containerd.kill();
  // Some end with their parent, so the exit code says nothing.
  await run(scope, 'sh', ['-c', `kill -KILL ${shimProcesses(containerd.socket).join(' ')}`]);
  await runOk(scope, 'umount', ['-n', ...mountsUnder(rootDir)]);
  await containerd.start();
}

export function databaseStory(story) {
  story(
    'redis',
    "keeps its data through its pod's deletion, a crash and a reboot",
    async (scene) => {
      const database = await startDatabase(scene);
      const first = await database.holdsAll('first');
      await database.deletePod();
      const second = await database.holdsAll('deleted');
      expect(second).not.toBe(first);

      const publishes = () => scene.driver.callsFor(database.handle, 'nodePublishVolume').length;
      const before = publishes();
      await scene.crash();
      await soon(() => expect(publishes()).toBeGreaterThan(before));
      expect(await database.holdsAll('crashed')).toBe(second);

      await scene.crash(() => cutPower(scene));
      // Until the driver is back, the mount point is an empty directory of the node's.
      await scene.hasEvent(
        /^FailedMount: .*not found in the list of registered CSI drivers/,
        database.name,
      );
      await scene.driver.start();
      expect(await database.holdsAll('rebooted')).not.toBe(second);
      await database.remove();
    },
  );
}
