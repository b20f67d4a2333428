import { LABEL } from '@caulk/cri';
import { status } from '@caulk/grpc';
import { expect, test } from 'vitest';
import { FOREVER } from '../src/sim/actors/runtime/behaviour.js';
import { overfillVolume } from '../src/sim/faults/pressure.js';
import { damageClaimCheckpoint } from '../src/sim/faults/volume-records.js';
import { simulate } from '../src/sim/simulate.js';

function recordOf({ sandbox }) {
  return `/var/lib/kubelet/caulk/pod-runner/run-${sandbox.config.labels[LABEL.run]}.json`;
}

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
          /** Every message with such a subject, until the broker's faults are cleared. */
          lose(pattern) {
            world.kernel.broker.faults.add((subject) =>
              pattern.test(subject) ? { does: 'lose', delayMs: 0 } : undefined,
            );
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

scripted(
  'a volume that was never mounted is let go, though pod-runner has forgotten that it asked',
  async ({ cluster, sleep, keepDown }) => {
    keepDown('direct-csi');
    cluster.create(podSpec('p', { volumes: ['direct'] }));
    await sleep(5);
    cluster.reachable = false;
    await keepDown('pod-runner')();
    await sleep(5);
    cluster.reachable = true;
    cluster.delete('p');
    await sleep(5);
  },
);

scripted(
  'a new sandbox does not wait on a claim as it was before a resize',
  async ({ cluster, runtime, sleep, keepDown }) => {
    cluster.grow('staged');
    cluster.create(podSpec('p', { volumes: ['staged'] }));
    await sleep(10);
    await keepDown('volume-manager')();
    for (const sandbox of runtime.sandboxes.values()) runtime.endSandbox(sandbox);
  },
);

scripted('NOT_FOUND from an undo ends it if nothing is mounted', async ({ cluster, sleep }) => {
  cluster.create(podSpec('p', { volumes: ['staged', 'inline'] }));
  await sleep(5);
  const error = { code: status.NOT_FOUND, comes: 'after' };
  const isUndo = (method, handle) => method.startsWith('un') && /^csi-|staged/.test(handle);
  cluster.driverFaults.add((method, handle) => isUndo(method, handle) && { error });
  cluster.delete('p');
});

scripted(
  'NOT_FOUND from an undo does not end it while the mount is there',
  async ({ cluster, sleep, mishandle }) => {
    cluster.create(podSpec('p', { volumes: ['staged'] }));
    await sleep(5);
    for (const method of ['unpublish', 'unstage'])
      mishandle(method, { error: { code: status.NOT_FOUND, comes: 'before' } });
    cluster.delete('p');
  },
);

scripted(
  'a block volume is unpublished, though the power went as it was published',
  async ({ cluster, kernel, sleep }) => {
    // A power cut loses only some of what was not synced.
    for (const id of ['p1', 'p2', 'p3']) {
      cluster.storage.events.on('changing', function cut(step) {
        if (step !== 'publish') return;
        cluster.storage.events.off('changing', cut);
        cluster.delete('p');
        kernel.scheduler.after(0, () => kernel.cutPower());
      });
      cluster.create(podSpec(id, { volumes: ['block'] }));
      await sleep(20);
    }
  },
);

scripted(
  'after a damaged checkpoint, a new pod does not unprepare a claim under an old one',
  async ({ cluster, kernel, sleep, kill }) => {
    cluster.create(podSpec('p', { claims: ['single'] }));
    await sleep(10);
    // The old pod's tries to confirm its claim grow rare.
    cluster.reachable = false;
    kill('device-manager');
    kernel.files.put('/var/lib/kubelet/dra_manager_state', '');
    await sleep(18);
    cluster.reachable = true;
    cluster.create(podSpec('q', { claims: ['single'] }));
    await sleep(1);
    cluster.delete('q');
  },
);

scripted(
  "a staging's damaged record is rebuilt from its pod's",
  async ({ cluster, kernel, sleep, kill }) => {
    cluster.create(podSpec('p', { volumes: ['staged'] }));
    await sleep(5);
    kill('volume-manager');
    const { stagedAt } = cluster.storage.volumes.get('handle-of-staged');
    kernel.files.put(stagedAt.replace('globalmount', 'vol_data.json'), '');
    cluster.delete('p');
  },
);

scripted(
  "a gone pod's staging is undone once a neighbour's damaged record is made good",
  async ({ cluster, kernel, sleep, kill, mishandle }) => {
    cluster.create(podSpec('p', { volumes: ['bound'] }));
    cluster.create(podSpec('q', { volumes: ['staged'] }));
    await sleep(10);
    mishandle('unstage', { error: { code: status.UNAVAILABLE, comes: 'before' } });
    const { targets } = cluster.storage.volumes.get('handle-of-staged');
    cluster.delete('q');
    while (targets.size > 0) await sleep(0.1);
    await sleep(0.2);
    kill('volume-manager');
    const [target] = cluster.storage.volumes.get('handle-of-bound').targets;
    kernel.files.put(target.replace(/mount$/, 'vol_data.json'), '');
  },
);

scripted(
  'a staging that is used again still waits for a publication that is not identified',
  async ({ cluster, kernel, runtime, sleep, kill }) => {
    cluster.create(podSpec('p', { volumes: ['staged'] }));
    await sleep(10);
    const [target] = cluster.storage.volumes.get('handle-of-staged').targets;
    const sandboxes = [...runtime.sandboxes.keys()];
    // Until its sandbox has stopped, nobody asks about p's volume.
    kernel.callFaults.add(({ method, request }) =>
      method === 'stopPodSandbox' && sandboxes.includes(request.podSandboxId)
        ? { does: 'fail', afterEffect: false }
        : undefined,
    );
    cluster.delete('p');
    kernel.cutPower();
    await sleep(30);
    kill('volume-manager');
    kernel.files.put(target.replace(/mount$/, 'vol_data.json'), '');
    cluster.create(podSpec('q', { volumes: ['staged'] }));
    await sleep(20);
    cluster.delete('q');
    await sleep(20);
    kernel.callFaults.clear();
  },
);

scripted(
  'a sandbox that dies during a sync of its volumes leaves them mounted for its containers',
  async ({ world, cluster, runtime, sleep, kill }) => {
    const spec = podSpec('p', { volumes: ['nfs'] }, { graceSeconds: 30 });
    spec.containers[0].behaviour.stopSeconds = FOREVER;
    cluster.create(spec);
    await sleep(10);
    const frozen = world.scope.child('frozen');
    world.units.find(({ actor }) => actor.name === 'cluster-link').process.freeze(frozen);
    // Its return begins a sync, which waits for the claim.
    kill('volume-manager');
    await sleep(4);
    runtime.endSandbox(runtime.running[0].sandbox);
    await sleep(2);
    await frozen.close();
    await sleep(5);
    expect(runtime.running).toHaveLength(1);
  },
);

scripted(
  'after a damaged checkpoint, a claim is not unprepared under a pod that was deleted by force',
  async ({ cluster, kernel, runtime, sleep, keepDown }) => {
    cluster.create(podSpec('p', { claims: ['single'] }));
    await sleep(10);
    const [old] = runtime.running;
    kernel.callFaults.add(({ method, request }) =>
      method === 'stopContainer' && request.containerId === old.id
        ? { does: 'hang', afterEffect: false }
        : undefined,
    );
    const letStart = keepDown('device-manager');
    kernel.files.put('/var/lib/kubelet/dra_manager_state', '');
    cluster.create(podSpec('q', { claims: ['single'] }));
    cluster.delete('p', true);
    await sleep(1);
    await letStart();
    while (runtime.running.length < 2) await sleep(0.5);
    cluster.delete('q');
    await sleep(3);
    expect(runtime.running).toEqual([old]);
    kernel.callFaults.clear();
  },
);

scripted(
  'a pod is not released while a mount that an earlier pod-runner asked for may still come',
  async ({ cluster, kernel, sleep, keepDown, lose }) => {
    // The mount waits for the API server, and has made nothing on disk.
    kernel.broker.faults.add((subject) => {
      if (subject.includes('mount-volumes')) cluster.reachable = false;
      return undefined;
    });
    cluster.create(podSpec('p', { volumes: ['exclusive'] }));
    await sleep(2);
    const letStart = keepDown('pod-runner');
    kernel.broker.faults.clear();
    lose(/pod-runner\.runs/);
    cluster.delete('p');
    cluster.reachable = true;
    await letStart();
    await sleep(8);
    expect(cluster.pods.size).toBe(1);
    kernel.broker.faults.clear();
  },
);

/** Pod p grows as pod-runner starts without its record, beside a pod that could be evicted. */
function growsUnknown(name, hinderAdoption) {
  scripted(`no pod is evicted in place of one whose record is lost, ${name}`, async (round) => {
    const { world, cluster, kernel, runtime, manifests, sleep, keepDown } = round;
    const grower = podSpec('p', {}, { graceSeconds: 60 });
    grower.containers[0].behaviour.stopSeconds = FOREVER;
    cluster.create(grower);
    await sleep(5);
    cluster.create(podSpec('q', {}));
    await sleep(5);
    const [grows, neighbour] = runtime.running;
    const letStart = keepDown('pod-runner');
    kernel.files.remove(recordOf(grows));
    grows.growth = { since: world.now, bytesPerSecond: 2 ** 32 };
    manifests.interrupt(grower, { at: world.now, cutToMs: 1_000 });
    const mend = hinderAdoption(round);
    await letStart();
    await sleep(20);
    mend?.();
    await sleep(30);
    expect(runtime.running).toEqual([neighbour]);
  });
}

growsUnknown('while the runtime hangs', ({ kernel }) => {
  kernel.callFaults.add(({ client, method }) =>
    client === 'pod-runner' && method === 'version'
      ? { does: 'hang', afterEffect: false }
      : undefined,
  );
  return () => kernel.callFaults.clear();
});

growsUnknown('while the API server is away', ({ cluster, kill }) => {
  cluster.reachable = false;
  kill('cluster-link');
  return () => {
    cluster.reachable = true;
    cluster.changed();
  };
});

growsUnknown('and that was deleted by force', ({ cluster }) => void cluster.delete('p', true));

scripted(
  'a prepare that was sent before the checkpoint was damaged puts nothing on record',
  async ({ world, cluster, sleep, keepDown }) => {
    cluster.create(podSpec('p', { claims: ['single'] }));
    await sleep(10);
    const frozen = world.scope.child('frozen');
    world.units.find(({ actor }) => actor.name === 'gpu-dra').process.freeze(frozen);
    // Its return has the claim prepared again, by a call that the driver does not read yet.
    damageClaimCheckpoint.inject(world);
    await sleep(10);
    expect(cluster.storage.onRecord).toEqual(cluster.storage.prepared);
    const letStart = keepDown('device-manager');
    damageClaimCheckpoint.inject(world);
    cluster.delete('p', true);
    await sleep(10);
    await frozen.close();
    await letStart();
    await sleep(1);
    expect(cluster.storage.prepared.size).toBe(1);
  },
);

for (const record of ['kept', 'lost']) {
  scripted(
    `a pod whose record is ${record} is not released while volume-manager runs and is silent`,
    async ({ cluster, kernel, sleep, keepDown, lose }) => {
      // The mount waits for cluster-link, and has made nothing on disk.
      lose(/read-csi-driver/);
      cluster.create(podSpec('p', { volumes: ['direct'] }));
      await sleep(2);
      lose(/unmount-volumes|pod-runner\.runs/);
      const letStart = keepDown('pod-runner');
      const files = [...kernel.files.walk('/var/lib/kubelet/caulk/pod-runner')];
      if (record === 'lost') kernel.files.remove(files.find((each) => /run-\d+/.test(each)));
      cluster.delete('p');
      await letStart();
      await sleep(20);
      expect(cluster.pods.size).toBe(1);
      kernel.broker.faults.clear();
    },
  );
}

scripted(
  'a pod that has nothing mounted is released while volume-manager is down',
  async ({ cluster, sleep, keepDown }) => {
    keepDown('volume-manager');
    cluster.create(podSpec('p', { volumes: ['direct'] }));
    await sleep(10);
    cluster.delete('p');
    await sleep(10);
    expect(cluster.pods.size).toBe(0);
  },
);

scripted(
  'a pod whose eviction was forgotten is evicted again while its volume is past its limit',
  async ({ world, cluster, kernel, runtime, sleep, keepDown }) => {
    cluster.create(podSpec('p', { volumes: ['direct'] }, { volumes: ['disk', 'memory'] }));
    await sleep(10);
    const record = recordOf(runtime.running[0]);
    // Its emptyDir on disk is deleted only after its other volumes are down.
    const letGo = ['cluster-link', 'volume-manager'].map(keepDown);
    overfillVolume.inject(world);
    while (runtime.running.length > 0) await sleep(1);
    await sleep(5);
    letGo.push(keepDown('pod-runner'));
    kernel.files.remove(record);
    for (const letStart of letGo) await letStart();
    while (runtime.running.length === 0) await sleep(0.1);
  },
);
