import { existsSync, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { status } from '@caulk/grpc';
import { expect } from 'vitest';
import { soon } from './lab.js';

const ATTACHMENTS = '/apis/storage.k8s.io/v1/volumeattachments';
const ALWAYS = { times: Infinity };

export async function attachmentOf({ lab, id }) {
  const { items } = await lab.get(ATTACHMENTS);
  return items.find(({ spec }) => spec.source.persistentVolumeName === `pv-${id}`);
}

/** Drivers that fail, hang, lie, leave or come late. */
export function driverStories(story) {
  story(
    'hangs',
    'a call that hangs holds up only its volume, and is undone when it ends',
    async (scene) => {
      await scene.addDriver();
      await scene.addVolume();
      await scene.addVolume({ name: 'hangs-not' });
      const hang = scene.faults.hang('nodePublishVolume', { handle: scene.handle });
      await scene.addPod();
      await scene.reached(hang);
      await scene.runPod({ name: 'hangs-not', claim: 'hangs-not' });
      await scene.removePod('hangs-not');
      await scene.waits(/^FailedMount: .*waiting for NodePublishVolume of hangs.example/);
      await scene.remove();
      await soon(async () =>
        expect(await scene.listed()).toContainEqual(
          expect.objectContaining({ state: 'unmounting' }),
        ),
      );
      hang.clear();
      await scene.gone();
      await soon(() => expect(scene.steps()).toEqual(['Stage', 'Publish', 'Unpublish', 'Unstage']));
    },
  );

  story(
    'late',
    'a pod waits for a driver that comes late, and for one that has left',
    async (scene) => {
      const topology = { 'late.example/rack': 'r1' };
      const driver = await scene.addDriver({ late: true, nodeId: 'n-7', topology, maxVolumes: 5 });
      const entry = async () =>
        (await scene.lab.get('/apis/storage.k8s.io/v1/csinodes/node')).spec.drivers?.find(
          ({ name }) => name === driver.name,
        );
      await scene.addVolume();
      await scene.addPod();
      await scene.waits(
        /^FailedMount: .*late.example.* not found in the list of registered CSI drivers/,
      );
      await driver.start();
      const running = await scene.ready();
      await soon(async () =>
        expect(await entry()).toEqual({
          name: driver.name,
          nodeID: 'n-7',
          topologyKeys: Object.keys(topology),
          allocatable: { count: 5 },
        }),
      );
      expect((await scene.lab.getNode()).metadata.labels).toMatchObject(topology);

      await driver.leave();
      await soon(async () => expect(await entry()).toBeUndefined());
      expect(await scene.lab.sh(running, 'cat /data/kept')).toBe('precious');
      await scene.remove();
      await soon(async () =>
        expect(await scene.listed()).toContainEqual(
          expect.objectContaining({
            state: 'unmounting',
            message: expect.stringContaining('start it on this node'),
          }),
        ),
      );
      expect(await scene.lab.getPod('late')).toBeDefined();
      await driver.start();
    },
  );

  story(
    'lies-up',
    'a publish that made nothing does not start the pod on the disk of the node',
    async (scene) => {
      await scene.addDriver();
      await scene.addVolume();
      const lie = scene.faults.lie('nodePublishVolume', ALWAYS);
      await scene.addPod();
      await scene.waits(/^FailedMount: .*has succeeded, but there is nothing at/);
      lie.clear();
      expect(await scene.lab.sh(await scene.ready(), 'cat /data/kept')).toBe('precious');
    },
  );

  story(
    'lies-down',
    'an unpublish or unstage that leaves its mount deletes nothing, and is repeated',
    async (scene) => {
      await scene.addDriver({ object: null });
      await scene.addVolume();
      await scene.runPod();
      const [unpublish, unstage] = ['nodeUnpublishVolume', 'nodeUnstageVolume'].map((method) =>
        scene.faults.lie(method, ALWAYS),
      );
      // With no pod in the cluster, nothing but the mount table keeps the clean-up back.
      await scene.remove(scene.id, { gracePeriodSeconds: 0 });
      await scene.reached(unpublish, 3);
      expect(readFileSync(join(scene.publishDir(), 'mount/kept'), 'utf8')).toBe('precious');
      expect(existsSync(join(scene.publishDir(), 'vol_data.json'))).toBe(true);
      expect(unstage.hits).toBe(0);
      unpublish.clear();
      await scene.reached(unstage, 3);
      expect(readFileSync(join(scene.stagingDir(), 'globalmount/kept'), 'utf8')).toBe('precious');
      expect(await scene.nodeLists('volumesInUse')).toBe(true);
      expect(await attachmentOf(scene)).toBeDefined();
      unstage.clear();
      await soon(async () => expect(await attachmentOf(scene)).toBeUndefined());
    },
  );

  story(
    'no-mount',
    'files that a driver has left in a target with no mount are not deleted',
    async (scene) => {
      await scene.addDriver({ capabilities: [] });
      await scene.addVolume();
      scene.faults.inject('nodePublishVolume', ({ request }) => {
        mkdirSync(request.targetPath);
        return 'skip';
      });
      await scene.lab.sh(await scene.runPod(), 'echo only-copy > /data/file');
      await scene.remove();
      await soon(() =>
        expect(scene.logged(/is not mounted, yet has files.*move them away/)).not.toEqual([]),
      );
      const file = join(scene.publishDir(), 'mount/file');
      await soon(() => expect(scene.steps().length).toBeGreaterThan(3));
      expect(readFileSync(file, 'utf8')).toBe('only-copy\n');
      rmSync(file);
    },
  );

  story(
    'refused',
    'a final error keeps the record of an earlier call that may have succeeded',
    async (scene) => {
      await scene.addDriver();
      await scene.addVolume();
      let refusal;
      scene.faults.fail('nodePublishVolume', {
        moment: 'after',
        code: status.DEADLINE_EXCEEDED,
        message: () => {
          refusal = scene.faults.fail('nodePublishVolume', {
            code: status.INVALID_ARGUMENT,
            ...ALWAYS,
          });
          return 'too slow';
        },
      });
      await scene.addPod();
      await scene.waits(/^FailedMount: .*injected nodePublishVolume failure/);
      await scene.reached(refusal, 2);
      expect(existsSync(join(scene.publishDir(), 'vol_data.json'))).toBe(true);
      await scene.removePod();
      await soon(() => expect(scene.steps().slice(-2)).toEqual(['Unpublish', 'Unstage']));
    },
  );

  for (const [step, undo] of [
    ['Stage', 'Unstage'],
    ['Publish', 'Unpublish'],
  ]) {
    story(
      `half-${step.toLowerCase()}`,
      `a ${step} that mounts, yet says that it did nothing, is undone`,
      async (scene) => {
        await scene.addDriver();
        await scene.addVolume();
        const fault = scene.faults.fail(`node${step}Volume`, { moment: 'after', ...ALWAYS });
        await scene.addPod();
        await scene.reached(fault, 2);
        await scene.removePod();
        await soon(() => expect(scene.steps()).toContain(undo));
      },
    );
  }

  story('restaged', 'a pod that comes after a failed unstage gets a new stage', async (scene) => {
    await scene.addDriver();
    await scene.addVolume();
    await scene.runPod();
    const fault = scene.faults.fail('nodeUnstageVolume', {
      moment: 'after',
      code: status.UNAVAILABLE,
      ...ALWAYS,
    });
    await scene.removePod();
    await scene.reached(fault);
    expect(await scene.lab.sh(await scene.runPod({ name: 'restaged-2' }), 'cat /data/kept')).toBe(
      'precious',
    );
    expect(scene.steps().slice(-3)).toEqual(['Unstage', 'Stage', 'Publish']);
    fault.clear();
  });

  story(
    'attach',
    'nothing is staged before it is attached, or detached before it is unstaged',
    async (scene) => {
      await scene.addDriver({ object: { attachRequired: true } });
      await scene.addVolume();
      let attach;
      scene.lab.attachAfter.set('pv-attach', new Promise((resolve) => (attach = resolve)));
      scene.scope.defer(() => attach());
      let wasInUse;
      scene.faults.inject(
        'nodeStageVolume',
        async () => void (wasInUse = await scene.nodeLists('volumesInUse')),
      );
      await scene.addPod();
      await scene.waits(/^FailedMount: .*waiting for the controller to attach it/);
      expect(scene.steps()).toEqual([]);
      attach();
      await scene.ready();
      expect(wasInUse).toBe(true);
      const hang = scene.faults.hang('nodeUnstageVolume');
      await scene.removePod();
      await scene.reached(hang);
      expect(await scene.nodeLists('volumesInUse')).toBe(true);
      expect((await attachmentOf(scene)).metadata.deletionTimestamp).toBeUndefined();
      hang.clear();
      await soon(async () => expect(await attachmentOf(scene)).toBeUndefined());
    },
  );

  story(
    'too-large',
    'a size that the driver refuses is recorded, and lets the pod run',
    async (scene) => {
      await scene.addDriver({ capabilities: ['EXPAND_VOLUME'] });
      await scene.addVolume();
      await scene.grow();
      scene.faults.fail('nodeExpandVolume', {
        code: status.OUT_OF_RANGE,
        message: 'too large',
        ...ALWAYS,
      });
      await scene.runPod();
      expect(await scene.claimStatus()).toMatchObject({
        capacity: { storage: '1Gi' },
        allocatedResourceStatuses: { storage: 'NodeResizeInfeasible' },
        conditions: expect.arrayContaining([
          expect.objectContaining({
            type: 'NodeResizeError',
            message: expect.stringContaining('too large'),
          }),
        ]),
      });
      await scene.hasEvent(/^VolumeResizeFailed: .*too large/);
    },
  );
}
