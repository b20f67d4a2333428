import {
  chmodSync,
  chownSync,
  existsSync,
  readFileSync,
  statfsSync,
  statSync,
  symlinkSync,
} from 'node:fs';
import { join } from 'node:path';
import { addDisk, loopDevicesOver, PERSISTENT_VOLUMES } from '@caulk/tools/csi';
import { spawnOwned } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { container, POLITE } from '../cluster/support.js';
import { soon } from './lab.js';
import { figuresOf } from './requests.js';

/** Volumes that need no driver, and what a pod can ask of any volume. */
export function localStories(story) {
  story(
    'same-disk',
    "a bind mount from the agent's own file system loses nothing, busy or not",
    async (scene) => {
      await scene.addClaim({ local: { path: scene.addDirectory('/run') } });
      await scene.runPod();
      const { summary, metrics } = await figuresOf(scene);
      const { blocks, bsize } = statfsSync('/run');
      expect(summary).toMatchObject({
        capacityBytes: blocks * bsize,
        pvcRef: { name: 'same-disk' },
      });
      expect(metrics).toHaveLength(6);
      const cwd = join(scene.podDir(), 'volumes/kubernetes.io~local-volume/pv-same-disk');
      const user = spawnOwned(scene.scope, 'sh', ['-c', 'echo in; read -r _; cat kept'], { cwd });
      await user.waitForOutput('in');
      await scene.removePod();
      user.child.stdin.end('\n');
      await user.waitForOutput('precious');
    },
  );

  story(
    'blank',
    'a blank device is formatted once, and keeps its files from pod to pod',
    async (scene) => {
      const { device } = await addDisk(scene.scope);
      await scene.addClaim({ local: { path: device } });
      const first = await scene.runPod();
      expect(
        await scene.lab.sh(first, "echo mine > /data/file; grep ' /data ' /proc/mounts"),
      ).toContain(`${device} /data ext4 rw`);
      await scene.removePod();
      await soon(() => expect(scene.leftovers()).toEqual([]));
      const second = await scene.runPod({ name: 'blank-2', readOnly: true });
      expect(await scene.lab.sh(second, 'cat /data/file; touch /data/file')).toMatch(
        /^mine\n.*Read-only/,
      );
    },
  );

  story('grown', "a directory's claim that waits for the node gets its new size", async (scene) => {
    await scene.addClaim({ local: { path: scene.addDirectory() } });
    await scene.grow();
    await scene.runPod();
    expect((await scene.claimStatus()).capacity.storage).toBe('2Gi');
    await scene.hasEvent(/^FileSystemResizeSuccessful/);
  });

  story('raw', 'a raw device is held open while a pod has it', async (scene) => {
    const { device, file } = await addDisk(scene.scope);
    await scene.addClaim({ local: { path: device }, volumeMode: 'Block' });
    await scene.lab.sh(
      await scene.runPod({ block: true }),
      'echo written | dd of=/dev/data conv=fsync',
    );
    expect(loopDevicesOver(device)).toHaveLength(1);
    await scene.removePod();
    await soon(() => expect(loopDevicesOver(device)).toEqual([]));
    expect(readFileSync(file).toString('utf8', 0, 7)).toBe('written');
  });

  story(
    'groups',
    'fsGroup follows its change policy and no symlink, and the gid annotation adds a group',
    async (scene) => {
      const outside = scene.addDirectory();
      const names = ['matching', 'other'];
      for (const name of names) {
        const path = scene.addDirectory();
        symlinkSync(join(outside, 'kept'), join(path, 'link'));
        chownSync(path, 0, name === 'matching' ? 2000 : 0);
        chmodSync(path, 0o2770);
        const annotations = { 'pv.beta.kubernetes.io/gid': '3000' };
        await scene.addClaim({ local: { path } }, { name: `groups-${name}`, annotations });
      }
      const run = (name, fsGroupChangePolicy) =>
        scene.runPod({
          name,
          securityContext: {
            runAsUser: 1000,
            runAsGroup: 1000,
            fsGroup: 2000,
            fsGroupChangePolicy,
          },
          volumes: names.map((each) => ({
            name: each,
            persistentVolumeClaim: { claimName: `groups-${each}` },
          })),
          containers: [
            container(POLITE, {
              volumeMounts: names.map((each) => ({ name: each, mountPath: `/${each}` })),
            }),
          ],
        });
      const look = 'id -G; stat -c "%g %a" /matching/kept /other/kept';
      expect(await scene.lab.sh(await run('groups', 'OnRootMismatch'), look)).toBe(
        '1000 2000 3000\n0 600\n2000 660',
      );
      await scene.removePod();
      expect(await scene.lab.sh(await run('groups-2', 'Always'), look)).toBe(
        '1000 2000 3000\n2000 660\n2000 660',
      );
      expect(statSync(join(outside, 'kept'))).toMatchObject({ gid: 0, mode: 0o100600 });
    },
  );

  story('sub-path', 'a subPath gives a part of a volume, and nothing outside it', async (scene) => {
    const driver = await scene.addDriver();
    await scene.addVolume({ accessModes: ['ReadWriteMany'] });
    const data = driver.dataOf(scene.handle);
    symlinkSync(scene.addDirectory(), join(data, 'out'));
    await scene.addPod({ name: 'sub-path-out', mount: { subPath: 'out' } });
    const volumeMounts = [
      { name: 'data', mountPath: '/part', subPath: 'a/b' },
      { name: 'data', mountPath: '/file', subPath: 'kept' },
    ];
    const running = await scene.runPod({ containers: [container(POLITE, { volumeMounts })] });
    await scene.lab.sh(running, 'cp /file /part/copy');
    await soon(async () =>
      expect(await scene.whyWaiting('sub-path-out')).toMatch(
        /^CreateContainerConfigError: .*subPath/,
      ),
    );
    await scene.removePods();
    expect(readFileSync(join(data, 'a/b/copy'), 'utf8')).toBe('precious');
  });

  story(
    'one-pod',
    'a second pod waits for a ReadWriteOncePod volume until the first has let go',
    async (scene) => {
      await scene.addDriver();
      await scene.addVolume({ accessModes: ['ReadWriteOncePod'] });
      await scene.runPod();
      await scene.addPod({ name: 'one-pod-2' });
      await scene.waits(
        /ReadWriteOncePod access mode and is already in use by another pod/,
        'one-pod-2',
      );
      await scene.removePod();
      await scene.ready('one-pod-2');
      expect(scene.steps().filter((step) => /publish/i.test(step))).toEqual([
        'Publish',
        'Unpublish',
        'Publish',
      ]);
    },
  );

  story(
    'generic',
    'a generic ephemeral volume is the claim that its pod owns, and no other',
    async (scene) => {
      const common = { accessModes: ['ReadWriteOnce'], storageClassName: 'generic' };
      const size = { storage: '1Gi' };
      const driver = await scene.addDriver();
      await scene.lab.create(PERSISTENT_VOLUMES, {
        metadata: { name: 'pv-generic' },
        spec: {
          ...common,
          capacity: size,
          csi: { driver: driver.name, volumeHandle: scene.handle },
        },
      });
      await scene.addVolume({ name: 'generic-thief-data' });
      const volume = {
        ephemeral: { volumeClaimTemplate: { spec: { ...common, resources: { requests: size } } } },
      };
      await scene.addPod({ name: 'generic-thief', volume });
      await scene.lab.sh(await scene.runPod({ volume }), 'touch /data/scratch');
      expect(existsSync(join(driver.dataOf(scene.handle), 'scratch'))).toBe(true);
      await scene.waits(
        /^FailedMount: .*generic-thief-data.*(owner|owned|belong)/,
        'generic-thief',
      );
      expect(scene.steps('h-generic-thief-data')).toEqual([]);
    },
  );

  story(
    'listed',
    '`caulk volumes` and the events say what is mounted for whom, and what a wait is for',
    async (scene) => {
      await scene.addDriver();
      await scene.addVolume();
      await scene.addVolume({ name: 'listed-stuck' });
      scene.faults.fail('nodeStageVolume', {
        handle: 'h-listed-stuck',
        message: 'no such disk',
        times: Infinity,
      });
      await scene.addPod({ name: 'listed-stuck', claim: 'listed-stuck' });
      await scene.runPod();
      await scene.waits(/no such disk/, 'listed-stuck');
      const { stdout } = await scene.lab.agent.caulk('volumes');
      const rows = stdout.split('\n');
      expect(rows).toContainEqual(
        expect.stringMatching(
          /(?=.*pv-listed )(?=.*default\/listed )(?=.*listed.example).* mounted/,
        ),
      );
      expect(stdout).toMatch(/listed-stuck[^]*no such disk/);
      await scene.removePod();
      await soon(async () => {
        const history = await scene.lab.onBus((bus) => bus.history());
        expect(
          history.filter(({ payload }) => payload.volume === 'pv-listed').map(({ name }) => name),
        ).toEqual(['volume-staged', 'volume-mounted', 'volume-unmounted', 'volume-unstaged']);
      });
      const metrics = await scene.lab.askNode('/metrics');
      expect(metrics).toMatch(
        /^storage_operation_duration_seconds_count\{.*operation_name="volume_mount".*\} [1-9]/m,
      );
      expect(metrics).toMatch(/^volume_manager_total_volumes\{/m);
    },
  );
}
