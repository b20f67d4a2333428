import { createHash, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { GrpcError, status } from '@caulk/grpc';
import { testScope } from '@caulk/scope/testing';
import { addDisk, loopDevicesOver, volumeLeftovers } from '@caulk/tools/csi';
import { reserveClaim, startDraDriver } from '@caulk/tools/dra';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { filesOfPods, NEEDS, runtimeOf } from '../cluster/support.js';
import { soon, startLab } from './lab.js';
import { Scene } from './scene.js';

const PODS = Number(process.env.CAULK_TEST_PODS ?? 500);
const AT_ONCE = 12;
const KILL_EVERY = 40;
/** The last pods see no kill, which would hide what the agent itself has kept. */
const LAST_KILL = PODS * 0.8;
const FAULT_RATE = 0.12;
const CODES = [status.INTERNAL, status.NOT_FOUND, status.UNAVAILABLE, status.DEADLINE_EXCEEDED];

const SEED = process.env.CAULK_TEST_SEED ?? randomUUID();
let draws = 0;
const random = () =>
  createHash('sha256').update(`${SEED}${draws++}`).digest().readUInt32BE() / 2 ** 32;
const pick = (items) => items[Math.floor(random() * items.length)];

function injectFaults({ scope, faults }, count) {
  const always = { times: Infinity };
  const fail = () => {
    throw new GrpcError(pick(CODES), 'injected');
  };
  const dawdle = () => scope.sleep(random() * 3_000);
  return ['Stage', 'Publish', 'Unpublish', 'Unstage'].flatMap((step) =>
    ['before', 'after'].map((moment) => {
      const lies = moment === 'before' && step !== 'Stage' ? [() => 'skip'] : [];
      const act = () => {
        if (random() >= FAULT_RATE / 2) return undefined;
        count('CSI faults');
        return pick([fail, fail, dawdle, ...lies])();
      };
      return faults.inject(`node${step}Volume`, act, { moment, ...always });
    }),
  );
}

/** Volumes of each kind, few enough that pods share them and follow each other. */
async function addVolumes(scope, lab) {
  const [staged, plain, local] = ['staged', 'plain', 'local'].map(
    (id) => new Scene(scope, lab, id),
  );
  await staged.addDriver({
    object: { attachRequired: true, fsGroupPolicy: 'File' },
    capabilities: ['STAGE_UNSTAGE_VOLUME', 'GET_VOLUME_STATS'],
  });
  await plain.addDriver({
    capabilities: [],
    object: { volumeLifecycleModes: ['Persistent', 'Ephemeral'] },
  });
  const uses = [{ scene: plain, volume: { csi: { driver: plain.driver.name } } }];
  const disks = [];
  for (const index of [0, 1, 2, 3, 4, 5, 6, 7]) {
    const block = index < 3;
    for (const scene of index % 2 ? [staged] : [staged, plain]) {
      const claim = `${scene.id}-${index}`;
      await scene.addVolume({ name: claim, volumeMode: block ? 'Block' : 'Filesystem' });
      uses.push({ scene, claim, block, mount: index > 5 ? { subPath: 'part' } : {} });
    }
  }
  for (const kind of ['directory', 'device', 'block']) {
    const block = kind === 'block';
    const path = kind === 'directory' ? local.addDirectory() : (await addDisk(scope)).device;
    if (kind !== 'directory') disks.push(path);
    await local.addClaim(
      { local: { path }, volumeMode: block ? 'Block' : 'Filesystem' },
      { name: `local-${kind}` },
    );
    uses.push({ scene: local, claim: `local-${kind}`, block });
  }
  return { scenes: [staged, plain, local], withDrivers: [staged, plain], uses, disks };
}

describeWith(NEEDS, 'pods with volumes and claims', () => {
  test(
    `leave nothing, after ${PODS} of them with faults and kills`,
    { timeout: 3_600_000 },
    async () => {
      await using scope = testScope();
      const lab = await startLab(scope);
      const dra = await startDraDriver(scope, { rootDir: lab.rootDir });
      const { scenes, withDrivers, uses, disks } = await addVolumes(scope, lab);
      const counts = {};
      const count = (what) => (counts[what] = (counts[what] ?? 0) + 1);
      const faults = withDrivers.flatMap((scene) => injectFaults(scene, count));
      const began = performance.now();
      console.log(`CAULK_TEST_SEED=${SEED}`);

      let upheavals = Promise.resolve();
      const disturb = (index) => {
        if (random() < FAULT_RATE * 2) {
          count('DRA faults');
          const fault = pick([{ code: pick(CODES) }, { error: 'injected' }, { lie: 'no result' }]);
          dra.inject(pick(['prepare', 'unprepare']), { ...fault, takesEffect: random() < 0.5 }, 1);
        }
        const isKill = index % KILL_EVERY === KILL_EVERY - 1 && index < LAST_KILL;
        if (!isKill && index % KILL_EVERY !== KILL_EVERY / 2) return;
        const { driver } = pick(withDrivers);
        upheavals = upheavals.then(async () => {
          count(isKill ? 'kills' : 'restarts of a driver');
          await (isKill ? lab.agent.kill() : driver.leave());
          await (isKill ? lab.agent : driver).start();
        });
      };

      const live = async (index) => {
        const name = `pod-${index}`;
        const { scene, ...use } = pick(uses);
        const claim = random() < 0.3 ? `shared-${index % 3}` : name;
        const resourceClaims = [{ name: 'device', resourceClaimName: claim }];
        const { metadata } = await scene.addPod({
          name,
          ...use,
          resourceClaims,
          securityContext: { fsGroup: 2000 },
        });
        await reserveClaim(scope, lab.plane.api, { name: claim }, metadata).catch((error) => {
          // The controller reserves a claim that is allocated already, and may come first.
          if (!error.message.includes('Duplicate value')) throw error;
        });
        disturb(index);
        try {
          if (random() < 0.2) {
            count('deleted while starting');
            await scope.sleep(random() * 2_000);
          } else {
            await scene.ready(name, 400_000);
            count('ran');
            expect(dra.holds).toContain(claim);
          }
          const isForced = random() < 0.15;
          if (isForced) count('deleted by force');
          await scene.remove(name, isForced ? { gracePeriodSeconds: 0 } : {});
          await scene.gone(name, 400_000);
        } catch (error) {
          throw await scene.explained(error);
        }
        if (index % 50 === 0) console.log(`${name} has gone`);
      };
      let next = 0;
      await Promise.all(
        Array.from({ length: AT_ONCE }, async () => {
          while (next < PODS) await live(next++);
        }),
      );
      await upheavals;
      for (const fault of faults) fault.clear();
      dra.heal();

      const drivers = withDrivers.map(({ driver }) => driver);
      const claimsOnDisk = () =>
        JSON.parse(JSON.parse(readFileSync(join(lab.rootDir, 'dra_manager_state'), 'utf8')).Data)
          .ClaimInfoStateList;
      const { sandboxes } = runtimeOf(scope, lab.containerd);
      await soon(async () => {
        expect([
          ...volumeLeftovers(lab.rootDir, drivers),
          ...disks.flatMap(loopDevicesOver),
          ...filesOfPods(lab),
          ...(await sandboxes()),
          ...dra.holds,
          ...claimsOnDisk(),
        ]).toEqual([]);
      }, 300_000);
      for (const scene of scenes) await scene.end();
      // It keeps one to a DRA driver, by which it knows that the driver is there.
      expect(dra.connections).toBeLessThanOrEqual(1);
      await lab.expectClean();
      console.log({
        ...counts,
        'CSI calls': drivers.flatMap(({ calls }) => calls.filter(({ handle }) => handle)).length,
        'DRA calls': dra.requests.length,
        seconds: Math.round((performance.now() - began) / 1000),
      });
    },
  );
});
