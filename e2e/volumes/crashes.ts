import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { uniqueVolumeName } from '@caulk/contracts';
import { status } from '@caulk/grpc';
import { listAndWatch } from '@caulk/kube-api';
import { runOk } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { containerIdOf } from '../cluster/support.js';
import { attachmentOf } from './drivers.js';
import { soon } from './lab.js';
import { isMounted } from './scene.js';

const ALWAYS = { times: Infinity };
const AT_ONCE = { gracePeriodSeconds: 0 };
const ATTACHED = { object: { attachRequired: true } };
const MOMENTS = ['before', 'after'];

const recordIn = (directory) => join(directory, 'vol_data.json');

/** From now on, for each version of the Node: whether it has the volume in use. */
function followUse(scene) {
  const seen = [];
  const name = uniqueVolumeName(scene.driver.name, scene.handle);
  const note = (node) => seen.push(node.status.volumesInUse?.includes(name) ?? false);
  listAndWatch(scene.scope, scene.lab.plane.api, {
    path: '/api/v1/nodes',
    fieldSelector: '',
    onList: (nodes) => nodes.forEach(note),
    onChange: note,
  });
  return seen;
}

/** The pod still has its container, which can read the volume. */
async function untouched(scene, before) {
  expect(containerIdOf(await scene.ready())).toBe(containerIdOf(before));
  expect(await scene.lab.sh(before, 'cat /data/kept')).toBe('precious');
}

/** SIGKILL of the agent. Each story calls `crash` once, and all share that one. */
export function crashStories(story) {
  for (const step of ['Stage', 'Publish']) {
    for (const moment of MOMENTS) {
      const id = `${moment}-${step.toLowerCase()}`;
      const heldAt = async (scene, block) => {
        await scene.addDriver(ATTACHED);
        await scene.addVolume({ volumeMode: block ? 'Block' : 'Filesystem' });
        const hang = scene.faults.hang(`node${step}Volume`, { moment });
        await scene.addPod({ block });
        await scene.reached(hang);
        return hang;
      };

      story(
        `${id}-on`,
        `killed ${moment} a ${step} takes effect, it starts the pod`,
        async (scene) => {
          const block = moment === 'after';
          const hang = await heldAt(scene, block);
          await scene.crash(hang.clear);
          const read = block ? 'blockdev --getsize64 /dev/data' : 'cat /data/kept';
          expect(await scene.lab.sh(await scene.ready(), read)).toBe(
            block ? `${16 << 20}` : 'precious',
          );
        },
      );

      for (const block of [false, true]) {
        const what = block ? 'device' : 'mount';
        story(
          `${id}-${what}`,
          `killed ${moment} a ${step} takes effect, it undoes the ${what} of a pod that has gone`,
          async (scene) => {
            const hang = await heldAt(scene, block);
            const inUse = followUse(scene);
            await scene.crash(() => scene.remove(scene.id, AT_ONCE));
            // The old agent's call is still at work, so the driver turns the undo away.
            await soon(() =>
              expect(scene.driver.calls.map(({ outcome }) => outcome)).toContain(status.ABORTED),
            );
            expect(new Set(inUse)).toEqual(new Set([true]));
            hang.clear();
          },
        );
      }
    }
  }

  for (const step of ['Unpublish', 'Unstage']) {
    for (const moment of MOMENTS) {
      const id = `${moment}-${step.toLowerCase()}`;
      story(
        id,
        `killed ${moment} an ${step} takes effect, it keeps the volume attached until it is unstaged`,
        async (scene) => {
          const block = moment === 'after';
          await scene.addDriver(ATTACHED);
          await scene.addVolume({ volumeMode: block ? 'Block' : 'Filesystem' });
          await scene.runPod({ block });
          const inUse = followUse(scene);
          const hang = scene.faults.hang(`node${step}Volume`, { moment });
          await scene.remove();
          await scene.reached(hang);
          if (step === 'Unstage') await scene.gone();
          let unstage;
          await scene.crash(() => {
            // The held call ends as an error would, so that it is for the new agent to finish.
            hang.clear();
            unstage = scene.faults.fail('nodeUnstageVolume', {
              code: status.UNAVAILABLE,
              ...ALWAYS,
            });
          });
          await scene.reached(unstage, 3);
          expect(new Set(inUse)).toEqual(new Set([true]));
          expect(await attachmentOf(scene)).toBeDefined();
          unstage.clear();
          await soon(async () => expect(await attachmentOf(scene)).toBeUndefined());
        },
      );
    }
  }

  story(
    'leftover',
    'a record that a reboot has left is unpublished, and a stuck volume is reported once',
    async (scene) => {
      await scene.addDriver();
      await scene.addVolume();
      await scene.runPod();
      const stuck = scene.faults.fail('nodeUnpublishVolume', {
        message: 'the array is down',
        ...ALWAYS,
      });
      await scene.crash(async () => {
        const mounts = [join(scene.publishDir(), 'mount'), join(scene.stagingDir(), 'globalmount')];
        await runOk(scene.scope, 'umount', ['-n', ...mounts]);
        await scene.remove(scene.id, AT_ONCE);
      });
      await scene.reached(stuck, 4);
      const reports = scene.logged(/"level":"(warn|error)".*the array is down/);
      expect(reports.filter((line) => line.includes('volume-manager'))).toHaveLength(1);
      expect(reports.length).toBeLessThanOrEqual(2);
      stuck.clear();
      await soon(() => expect(scene.steps().slice(-2)).toEqual(['Unpublish', 'Unstage']));
    },
  );

  story(
    'republish-fails',
    'a publish that fails under a running pod touches nothing, and the pod can still go',
    async (scene) => {
      await scene.addDriver({ object: { requiresRepublish: true } });
      await scene.addVolume();
      const before = await scene.runPod();
      let refusal;
      await scene.crash(() => {
        refusal = scene.faults.fail('nodePublishVolume', {
          code: status.PERMISSION_DENIED,
          ...ALWAYS,
        });
      });
      await scene.reached(refusal, 3);
      await scene.hasEvent(/^FailedMount: .*injected nodePublishVolume failure/);
      expect(isMounted(join(scene.publishDir(), 'mount'))).toBe(true);
      expect(existsSync(recordIn(scene.publishDir()))).toBe(true);
      expect(scene.steps()).not.toContain('Unpublish');
      await untouched(scene, before);
    },
  );

  story(
    'rebuilt',
    'records that cannot be read are written again for a pod that runs',
    async (scene) => {
      await scene.addDriver(ATTACHED);
      await scene.addVolume();
      const before = await scene.runPod();
      const inUse = followUse(scene);
      const records = [scene.publishDir(), scene.stagingDir()].map(recordIn);
      const read = () => records.map((path) => readFileSync(path, 'utf8'));
      const sound = read();
      await scene.crash(() => records.forEach((path) => writeFileSync(path, '{"driverName":')));
      await soon(() => expect(read()).toEqual(sound));
      await untouched(scene, before);
      expect(new Set(inUse)).toEqual(new Set([true]));
    },
  );

  for (const [id, directoryOf] of Object.entries({
    'bad-publish': (scene) => scene.publishDir(),
    'bad-staging': (scene) => scene.stagingDir(),
  })) {
    story(id, 'one record stands in for the other when the pod has gone', async (scene) => {
      await scene.addDriver(ATTACHED);
      await scene.addVolume();
      await scene.runPod();
      await scene.crash(async () => {
        writeFileSync(recordIn(directoryOf(scene)), '');
        await scene.remove(scene.id, AT_ONCE);
      });
      await soon(() => expect(scene.steps()).toEqual(['Stage', 'Publish', 'Unpublish', 'Unstage']));
    });
  }
}

/** While this lasts no volume leaves the Node's list, so it shares its crash with no other. */
export function lostRecordsStory(story) {
  story(
    'lost',
    'a volume whose records are all unreadable stays in use, and the agent says why',
    async (scene) => {
      await scene.addDriver(ATTACHED);
      await scene.addVolume();
      await scene.runPod();
      const inUse = followUse(scene);
      const directories = [scene.publishDir(), scene.stagingDir()];
      await scene.crash(async () => {
        for (const directory of directories) writeFileSync(recordIn(directory), '\0\0');
        await scene.remove(scene.id, AT_ONCE);
      });
      await soon(() =>
        expect(scene.logged(/cannot be read.*stays in use: unmount/)).not.toEqual([]),
      );
      expect(readFileSync(join(directories[0], 'mount/kept'), 'utf8')).toBe('precious');
      expect(new Set(inUse)).toEqual(new Set([true]));
      await runOk(scene.scope, 'umount', [
        '-n',
        join(directories[0], 'mount'),
        join(directories[1], 'globalmount'),
      ]);
    },
  );
}
