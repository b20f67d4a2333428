import { status } from '@caulk/grpc';
import { expect, test } from 'vitest';
import { FOREVER } from '../src/sim/actors/runtime/behaviour.js';
import { simulate } from '../src/sim/simulate.js';

function podSpec(id, { volumes = [], claims = [] }, fields = {}) {
  const behaviour = { runSeconds: FOREVER, exitCode: 0, stopSeconds: 0 };
  return {
    ...{ id, name: id[0], restartPolicy: 'Always', graceSeconds: 1, volumes: [] },
    containers: [{ name: 'main', kind: 'app', behaviour, fields: {} }],
    scheduled: { volumes: volumes.map((name) => ({ name })), claims },
    ...fields,
  };
}

/** A round on a node in a cluster, which does not depend on the seed. Every invariant is checked. */
function scripted(name, script) {
  test(name, async () => {
    const { violation, trace } = await simulate(1, {
      cluster: true,
      script: async (world) => {
        const unitOf = (name) => world.units.find(({ actor }) => actor.name === name);
        await using scope = world.scope.child('round');
        await script({
          ...world,
          world,
          sleep: (seconds) => scope.sleep(seconds * 1000),
          kill: (name) => unitOf(name).process.kill(),
          /** Until what it returns is called, or the round ends. */
          keepDown(name) {
            const hold = scope.child('hold');
            unitOf(name).holdDown(hold);
            unitOf(name).process?.kill();
            return () => hold.close();
          },
          /** The next such call. */
          mishandle(method, fault) {
            const { driverFaults } = world.cluster;
            const choose = (called) => called === method && driverFaults.delete(choose) && fault;
            driverFaults.add(choose);
          },
        });
      },
    });
    expect(violation, trace.slice(-40).join('\n')).toBeUndefined();
  });
}

scripted(
  'a stage, a publish and a prepare that land after their deadline are undone',
  async ({ cluster, sleep, mishandle }) => {
    for (const method of ['stage', 'publish', 'prepare']) mishandle(method, { lateMs: 150_000 });
    cluster.create(podSpec('p', { volumes: ['staged', 'direct'] }));
    cluster.create(podSpec('q', { claims: ['single'] }));
    await sleep(5);
    cluster.delete('p');
    cluster.delete('q');
    await sleep(160);
  },
);

scripted(
  'a stage, a publish and a prepare that fail for good after their effect are undone',
  async ({ cluster, sleep }) => {
    const error = { code: status.INTERNAL, comes: 'after' };
    cluster.driverFaults.add((method) => !method.startsWith('un') && { error });
    cluster.create(podSpec('p', { volumes: ['staged', 'share', 'block'] }));
    cluster.create(podSpec('q', { claims: ['pair'] }));
    await sleep(5);
    cluster.delete('p');
    cluster.delete('q');
    await sleep(5);
    cluster.driverFaults.clear();
  },
);
