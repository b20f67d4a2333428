import { cancelDrain, drain } from '@caulk/contracts';
import { LABEL } from '@caulk/cri';
import { expect, test } from 'vitest';
import { FOREVER } from '../src/sim/actors/runtime/behaviour.js';
import { simulate } from '../src/sim/simulate.js';

const HOUR_MS = 3_600_000;
const recordOf = (run) => `/var/lib/kubelet/caulk/pod-runner/run-${run}.json`;
const gpus = (count) => ({ resource: 'sim.example/gpu', count });

/** Its container ignores SIGTERM. */
function podSpec(id, fields = {}, main = {}) {
  const behaviour = { runSeconds: FOREVER, exitCode: 0, stopSeconds: FOREVER };
  const containers = [{ name: 'main', kind: 'app', behaviour, fields: {}, ...main }];
  return {
    id,
    name: id[0],
    restartPolicy: 'Always',
    graceSeconds: 30,
    volumes: ['disk'],
    containers,
    ...fields,
  };
}

/** An init container hands its devices on to the main one. */
function withInit(spec) {
  const [main] = spec.containers;
  const behaviour = { runSeconds: 5, exitCode: 0, stopSeconds: 0 };
  return { ...spec, containers: [{ ...main, name: 'setup', kind: 'init', behaviour }, main] };
}

const deviceOf = ({ config }) => config.devices[0].hostPath.replace('/dev/', '');

/** What a seed has found, as a round that does not depend on the seed. Every invariant is checked. */
function scripted(name, script) {
  test(name, async () => {
    const { violation } = await simulate(1, {
      script: (world) =>
        script({
          ...world,
          world,
          sleep: (seconds) => world.scope.sleep(seconds * 1000),
          kill: (name) => world.units.find(({ actor }) => actor.name === name).process.kill(),
          setHealth(id, healthy) {
            world.unhealthy[healthy ? 'delete' : 'add'](id);
            world.events.emit('healthChanged');
          },
          async drainFor(seconds, meanwhile) {
            const { manifests } = world;
            const interruption = (manifests.drain = { at: world.now, drainMs: seconds * 1000 });
            await (await world.bus).request(drain, { timeoutMs: seconds * 1000 });
            await meanwhile?.();
            await world.scope.sleep(seconds * 1000);
            await (await world.bus).request(cancelDrain, null);
            manifests.drain = undefined;
            for (const spec of manifests.all.values()) manifests.interrupt(spec, interruption);
          },
        }),
    });
    expect(violation).toBeUndefined();
  });
}

scripted(
  'a log gets its link once the disk has room',
  async ({ manifests, runtime, kernel, sleep }) => {
    runtime.events.once('containerStarted', () => (kernel.files.outOf = 'inodes'));
    manifests.write(podSpec('a'));
    await sleep(10);
    kernel.files.outOf = undefined;
  },
);

scripted(
  'a removal that is cut short leaves no link to a log',
  async ({ manifests, kernel: { files }, sleep, kill }) => {
    manifests.write(podSpec('a', { graceSeconds: 1 }));
    await sleep(10);
    // The record cannot be written, so the next life takes the pod for a running one.
    files.outOf = 'blocks';
    const { watchers } = files.find('/var/log/pods');
    watchers.add(() => {
      watchers.clear();
      kill('pod-runner');
    });
    manifests.remove('a');
    await sleep(10);
    files.outOf = undefined;
  },
);

scripted(
  'a stop keeps its time if the clock is set forward and pod-killer restarts',
  async ({ manifests, kernel, sleep, kill }) => {
    manifests.write(podSpec('a'));
    await sleep(10);
    manifests.remove('a');
    await sleep(5);
    kernel.stepClock(HOUR_MS);
    kill('pod-killer');
  },
);

scripted(
  'a stop keeps its time if the clock is set back before a drain',
  async ({ manifests, kernel, sleep, drainFor }) => {
    manifests.write(podSpec('a'));
    await sleep(10);
    manifests.remove('a');
    await sleep(5);
    kernel.stepClock(-HOUR_MS);
    await drainFor(60);
  },
);

scripted(
  'a drain keeps its time if the clock is set forward',
  async ({ manifests, kernel, sleep, drainFor, kill }) => {
    manifests.write(podSpec('a'));
    manifests.write(podSpec('b', { critical: true }));
    await sleep(10);
    await drainFor(60, async () => {
      await sleep(2);
      kernel.stepClock(HOUR_MS);
      kill('pod-runner');
    });
  },
);

scripted(
  'a container that starts as its pod stops gets SIGTERM',
  async ({ manifests, kernel, sleep }) => {
    const delayMs = { startContainer: 2_000, stopPodSandbox: 4_000 };
    kernel.callFaults.add(({ method }) => {
      if (method === 'startContainer') manifests.remove('a');
      return delayMs[method] && { does: 'delay', afterEffect: false, delayMs: delayMs[method] };
    });
    manifests.write(podSpec('a'));
    await sleep(10);
    kernel.callFaults.clear();
  },
);

scripted(
  'a pod whose record is lost is not taken for a later edit with its UID',
  async ({ manifests, kernel, sleep, kill }) => {
    manifests.write(podSpec('a1', { ownUid: true }));
    await sleep(10);
    kill('pod-runner');
    kernel.files.remove('/var/lib/kubelet/caulk/pod-runner/run-2.json');
    manifests.write(podSpec('a2', { ownUid: true }));
  },
);

scripted(
  'an orphan keeps its host port, though no container of it names the port',
  async ({ manifests, kernel, sleep, kill }) => {
    const spec = podSpec('a', { hostPort: 80 });
    spec.containers.unshift({ ...spec.containers[0], name: 'setup', kind: 'init' });
    manifests.write(spec);
    await sleep(10);
    kill('pod-runner');
    kernel.files.remove('/var/lib/kubelet/caulk/pod-runner/run-2.json');
    manifests.remove('a');
    manifests.write(podSpec('b', { hostPort: 80 }));
  },
);

scripted(
  'an old checkpoint keeps no device for a later edit that asks for none',
  async ({ manifests, kernel, sleep, kill }) => {
    const devices = { resource: 'sim.example/gpu', count: 2 };
    manifests.write(podSpec('a1', { ownUid: true, graceSeconds: 1 }, { devices }));
    await sleep(10);
    const checkpoint = '/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint';
    const old = kernel.files.read(checkpoint);
    manifests.write(podSpec('a2', { ownUid: true }));
    await sleep(20);
    kill('device-manager');
    kernel.files.put(checkpoint, old);
    await sleep(70);
    manifests.write(podSpec('b', {}, { devices }));
  },
);

scripted(
  'a run whose stop could not be stored does not come back beside its successor',
  async ({ manifests, kernel, sleep, kill }) => {
    manifests.write(podSpec('a1', { graceSeconds: 1 }));
    await sleep(10);
    const record = '/var/lib/kubelet/caulk/pod-runner/run-2.json';
    const running = kernel.files.read(record);
    manifests.write(podSpec('a2'));
    manifests.write(podSpec('b'));
    await sleep(20);
    kill('pod-runner');
    kernel.files.put(record, running);
    // A file that is missing may yet come back, so the manifests count as read only after a pause.
    manifests.remove('b');
  },
);

scripted(
  "a plugin's failed call is not a problem for good",
  async ({ manifests, kernel, sleep }) => {
    kernel.callFaults.add(({ method }) =>
      method === 'allocate' ? { does: 'fail', afterEffect: false } : undefined,
    );
    manifests.write(podSpec('a', {}, { devices: { resource: 'sim.example/gpu', count: 1 } }));
    await sleep(10);
    manifests.remove('a');
    await sleep(10);
    kernel.callFaults.clear();
  },
);

scripted(
  "a pod's directory that a crash left without its mark is swept",
  async ({ manifests, kernel: { files }, sleep, kill }) => {
    const { watchers } = files.find('/var/lib/kubelet/pods');
    watchers.add(() => {
      watchers.clear();
      kill('pod-runner');
      files.remove(recordOf(2));
      manifests.remove('a');
    });
    manifests.write(podSpec('a'));
    await sleep(10);
  },
);

for (const moment of ['as its sandbox goes', 'once all of it is gone']) {
  scripted(
    `a run that was removed on a full disk does not come back after a crash ${moment}`,
    async ({ manifests, runtime, kernel: { files }, sleep, kill }) => {
      const spec = podSpec('a', { restartPolicy: 'Never', graceSeconds: 1 });
      runtime.events.once('containerStarted', () => (files.outOf = 'blocks'));
      manifests.write(spec);
      await sleep(10);
      manifests.remove('a');
      while (runtime.sandboxes.size > 0) await sleep(0.001);
      if (moment === 'once all of it is gone') await sleep(10);
      kill('pod-runner');
      files.outOf = undefined;
      manifests.write(spec);
    },
  );
}

scripted(
  'a run number is not given out again after its record is lost',
  async ({ manifests, runtime, kernel, sleep, kill }) => {
    kernel.callFaults.add(({ method }) =>
      method === 'runPodSandbox' ? { does: 'fail', afterEffect: false } : undefined,
    );
    manifests.write(podSpec('a'));
    await sleep(10);
    kill('pod-runner');
    kernel.files.remove(recordOf(2));
    kernel.callFaults.clear();
    await sleep(20);
    expect(runtime.running.map(({ config }) => config.labels[LABEL.run])).toEqual(['3']);
  },
);

for (const name of ['setup', 'main']) {
  scripted(
    `a pod keeps no device that it has had replaced at a restart of ${name}`,
    async ({ manifests, runtime, sleep, setHealth }) => {
      manifests.write(withInit(podSpec('a', {}, { devices: gpus(1) })));
      while (runtime.running[0]?.name !== name) await sleep(1);
      const [container] = runtime.running;
      setHealth(deviceOf(container), false);
      await sleep(1);
      runtime.endContainer(container, 1);
      await sleep(3);
      setHealth(deviceOf(container), true);
      manifests.write(podSpec('b', {}, { devices: gpus(2) }));
    },
  );
}

scripted(
  'a pod does not wait for the devices that it has from an earlier edit',
  async ({ manifests, kernel, sleep, kill }) => {
    manifests.write(podSpec('a1', { ownUid: true, graceSeconds: 1 }, { devices: gpus(2) }));
    await sleep(10);
    const checkpoint = '/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint';
    const old = kernel.files.read(checkpoint);
    kernel.callFaults.add(({ method }) =>
      method === 'allocate' ? { does: 'fail', afterEffect: false } : undefined,
    );
    manifests.write(withInit(podSpec('a2', { ownUid: true }, { devices: gpus(2) })));
    await sleep(10);
    kill('device-manager');
    kernel.files.put(checkpoint, old);
    kernel.callFaults.clear();
  },
);

scripted(
  'a run whose record names the device of a later run gets another',
  async ({ manifests, runtime, kernel, sleep, kill, setHealth }) => {
    manifests.write(podSpec('a', {}, { devices: gpus(1) }));
    await sleep(10);
    const [first] = runtime.running;
    const stale = kernel.files.read(recordOf(2));
    setHealth(deviceOf(first), false);
    await sleep(1);
    runtime.endContainer(first, 1);
    await sleep(5);
    setHealth(deviceOf(first), true);
    manifests.write(podSpec('b', {}, { devices: gpus(2) }));
    await sleep(10);
    kill('pod-runner');
    kill('device-manager');
    kernel.files.put(recordOf(2), stale);
    runtime.endSandbox(first.sandbox);
  },
);

scripted(
  'a run whose drain could not be stored gives way to its next run',
  async ({ manifests, kernel, sleep, kill, drainFor }) => {
    manifests.write(podSpec('a', { graceSeconds: 1 }));
    await sleep(10);
    const running = kernel.files.read(recordOf(2));
    await drainFor(10);
    await sleep(10);
    kill('pod-runner');
    kernel.files.put(recordOf(2), running);
  },
);

scripted(
  'a request that comes twice does not replace the device of a container that runs',
  async ({ manifests, runtime, kernel, sleep, setHealth }) => {
    kernel.broker.faults.add(() => ({ does: 'repeat', delayMs: 15_000 }));
    manifests.write(podSpec('a', {}, { devices: gpus(1) }));
    await sleep(10);
    kernel.broker.faults.clear();
    const device = deviceOf(runtime.running[0]);
    setHealth(device, false);
    await sleep(20);
    setHealth(device, true);
  },
);

scripted(
  'no container starts in a sandbox whose stop its run has forgotten',
  async ({ manifests, kernel, sleep, kill }) => {
    const spec = podSpec('a', { graceSeconds: 1 });
    manifests.write(spec);
    await sleep(10);
    kernel.callFaults.add(({ method }) =>
      method === 'stopPodSandbox'
        ? { does: 'delay', afterEffect: false, delayMs: 15_000 }
        : undefined,
    );
    manifests.remove('a');
    await sleep(5);
    kernel.callFaults.clear();
    kill('pod-runner');
    kernel.files.remove(recordOf(2));
    manifests.write(spec);
    await sleep(20);
  },
);

scripted(
  'a drained pod that has lost its host port to another is listed once',
  async ({ manifests, kernel, sleep, kill, drainFor }) => {
    manifests.write(podSpec('a', { hostPort: 80, graceSeconds: 1 }));
    await sleep(5);
    manifests.write(podSpec('b1', { graceSeconds: 1 }));
    await sleep(5);
    await drainFor(10, async () => {
      await sleep(5);
      // The orphan holds up all pods with a host port, and then its successor goes first.
      kill('pod-runner');
      kernel.files.remove(recordOf(3));
      manifests.write(podSpec('b2', { hostPort: 80, critical: true }));
    });
  },
);

scripted(
  'a registration that comes twice, and fails the second time, costs no plugin its place',
  async ({ kernel, sleep, kill }) => {
    kernel.broker.faults.add(() => ({ does: 'repeat', delayMs: 10_000 }));
    let failing = 'listAndWatchRaw';
    kernel.callFaults.add(({ server, method }) => {
      if (server !== 'nic-plugin' || method !== failing) return undefined;
      failing = 'getDevicePluginOptions';
      return { does: 'fail', afterEffect: false };
    });
    kill('nic-plugin');
    await sleep(30);
    kernel.broker.faults.clear();
    kernel.callFaults.clear();
  },
);

scripted(
  'a drained pod keeps its data if the record of its next run is lost as the last one goes',
  async ({ manifests, kernel, sleep, kill, drainFor }) => {
    manifests.write(podSpec('a', { graceSeconds: 1 }));
    await sleep(10);
    let suspended;
    await drainFor(10, async () => {
      await sleep(5);
      suspended = JSON.parse(kernel.files.read(recordOf(2)));
      kernel.callFaults.add(({ method }) =>
        method === 'runPodSandbox' ? { does: 'fail', afterEffect: false } : undefined,
      );
    });
    await sleep(1);
    kill('pod-runner');
    kernel.callFaults.clear();
    suspended.data.phase.is = 'removing';
    kernel.files.put(recordOf(2), JSON.stringify(suspended));
    kernel.files.remove(recordOf(3));
  },
);

scripted(
  'a stop that its run has forgotten goes on to its end, and the pod then runs again',
  async ({ manifests, kernel, sleep, kill }) => {
    const spec = podSpec('a');
    manifests.write(spec);
    await sleep(10);
    manifests.remove('a');
    await sleep(2);
    manifests.write(spec);
    kill('pod-runner');
    kernel.files.remove(recordOf(2));
  },
);

test.for([
  { graceSeconds: 1, diskLatencyMs: 25, isReported: false },
  { graceSeconds: 30, diskLatencyMs: 600, isReported: true },
])('only a slow disk is reported as slow: %j', async ({ isReported, ...given }) => {
  const { violation, trace } = await simulate(1, {
    async script({ manifests, kernel, scope }) {
      manifests.write(podSpec('a', { graceSeconds: given.graceSeconds }));
      await scope.sleep(10_000);
      const usualMs = kernel.diskLatencyMs;
      kernel.diskLatencyMs = given.diskLatencyMs;
      manifests.remove('a');
      await scope.sleep(60_000);
      kernel.diskLatencyMs = usualMs;
    },
  });
  expect(violation).toBeUndefined();
  expect(trace.some((line) => /pod-killer.*waiting for the disk/.test(line))).toBe(isReported);
});

scripted(
  'a pod that is removed during its pull does not wait for the record of pulls',
  async ({ manifests, kernel, sleep }) => {
    const delayMs = { pullImage: 20_000, listImages: 60_000 };
    const delayed = [];
    kernel.callFaults.add(({ method }) => {
      if (!delayMs[method]) return undefined;
      delayed.push(method);
      return { does: 'delay', afterEffect: false, delayMs: delayMs[method] };
    });
    manifests.write(podSpec('a', {}, { fields: { imagePullPolicy: 'Always' } }));
    await sleep(5);
    manifests.remove('a');
    await sleep(15);
    expect(delayed).toEqual(['pullImage', 'listImages']);
    expect(kernel.files.find(recordOf(2))).toBeUndefined();
    kernel.callFaults.clear();
  },
);

scripted(
  "a drained pod's devices stay with its latest run when that run's record is lost",
  async ({ world, manifests, kernel, runtime, sleep, kill, drainFor }) => {
    manifests.write(podSpec('a', { graceSeconds: 1 }, { devices: gpus(1) }));
    await sleep(10);
    await drainFor(10);
    await sleep(10);
    const away = world.scope.child('away');
    world.units.find(({ actor }) => actor.name === 'pod-runner').holdDown(away);
    kill('pod-runner');
    kill('device-manager');
    kernel.files.remove(recordOf(runtime.running[0].sandbox.config.labels[LABEL.run]));
    await sleep(10);
    // Until the manifests are read, both of the pod's sandboxes are listed as runs.
    const usualMs = kernel.diskLatencyMs;
    kernel.diskLatencyMs = 50;
    await away.close();
    await sleep(10);
    kernel.diskLatencyMs = usualMs;
  },
);
