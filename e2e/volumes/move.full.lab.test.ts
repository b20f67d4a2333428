import { testScope } from '@caulk/scope/testing';
import { addDisk } from '@caulk/tools/csi';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { containerIdOf, NEEDS } from '../cluster/support.js';
import { startDatabase } from './database.js';
import { soon, startLab } from './lab.js';
import { Scene } from './scene.js';

/** Each resolves to the options of a pod that has such a volume. */
const KINDS = {
  async staged(scene) {
    await scene.addDriver({ object: { attachRequired: true } });
    await scene.addVolume();
    return { mount: { subPath: 'part' } };
  },
  async block(scene) {
    await scene.addDriver({ object: { attachRequired: true } });
    await scene.addVolume({ volumeMode: 'Block' });
    return { block: true };
  },
  async inline(scene) {
    const { name } = await scene.addDriver({
      capabilities: [],
      object: { volumeLifecycleModes: ['Ephemeral'] },
    });
    return { volume: { csi: { driver: name } } };
  },
  async device(scene) {
    await scene.addClaim({ local: { path: (await addDisk(scene.scope)).device } });
    return {};
  },
  async raw(scene) {
    await scene.addClaim({
      local: { path: (await addDisk(scene.scope)).device },
      volumeMode: 'Block',
    });
    return { block: true };
  },
};

/** A pod for each kind of volume. Each has written its name there. */
function startPods(scope, lab, suffix) {
  const start = async ([kind, prepare]) => {
    const scene = new Scene(scope, lab, `${kind}-${suffix}`);
    const options = await prepare(scene);
    const pod = await scene.runPod(options);
    const file = options.block ? '/dev/data' : '/data/file';
    await lab.sh(pod, `echo ${scene.id} | dd of=${file} conv=fsync`);
    const publishes = () =>
      scene.driver?.calls.filter(({ method }) => method === 'nodePublishVolume').length;
    let seen = publishes();
    const isTakenOver = async () => {
      if (scene.driver) await soon(() => expect(publishes(), scene.id).toBeGreaterThan(seen));
      seen = publishes();
      expect(containerIdOf(await scene.ready())).toBe(containerIdOf(pod));
      expect(await lab.sh(pod, `head -n1 ${file}`)).toBe(scene.id);
    };
    return { scene, isTakenOver };
  };
  return Promise.all(Object.entries(KINDS).map(start));
}

describeWith([...NEEDS, 'kubelet', 'redis-check-rdb'], 'a node with mounted volumes', () => {
  test(
    'moves to the kubelet and back, and restarts no container',
    { timeout: 900_000 },
    async () => {
      await using scope = testScope();
      const lab = await startLab(scope);
      const scene = new Scene(scope, lab, 'redis');
      const [database, staying, ofCaulk] = await Promise.all([
        startDatabase(scene),
        startPods(scope, lab, 'stays'),
        startPods(scope, lab, 'caulk'),
      ]);
      const container = await database.holdsAll('caulk');
      const isTakenOver = async (entry, pods) => {
        await Promise.all(pods.map((each) => each.isTakenOver()));
        expect(await database.holdsAll(entry)).toBe(container);
      };
      const end = (pods) => Promise.all(pods.map((each) => each.scene.end()));

      await lab.agent.stop();
      const kubelet = await lab.startKubelet(scope);
      await isTakenOver('kubelet', [...staying, ...ofCaulk]);
      // Each takes down what the other has set up.
      const [ofKubelet] = await Promise.all([startPods(scope, lab, 'kubelet'), end(ofCaulk)]);

      await kubelet.stop();
      await lab.agent.start();
      await isTakenOver('back', [...staying, ...ofKubelet]);
      await end([...staying, ...ofKubelet]);
      expect((await scene.ready(database.name)).status.containerStatuses[0].restartCount).toBe(0);
      expect(new Set(scene.steps(database.handle))).toEqual(new Set(['Stage', 'Publish']));

      await database.deletePod();
      await database.holdsAll('deleted');
      await database.remove();
      await scene.end();
      await lab.expectClean();
    },
  );
});
