import { containerNameOf } from '../actors/runtime/state.js';
import { DATA_PATHS, DISK_LIMIT_BYTES } from '../pod-specs.js';
import { inCluster } from './cluster.js';
import type { Fault } from './fault.js';

const EVICTION_GRACE_MS = 1_000;
const MIB = 2 ** 20;

/** It lasts as long as the container, so only an eviction is sure to end it. */
export const growMemory = inCluster('grow-memory', 2, (_cluster, world) => {
  const { random, runtime, manifests } = world;
  const container = random.pick(
    runtime.running.filter(({ sandbox, growth }) => {
      const { scheduled, critical } = manifests.specOf(sandbox);
      return scheduled && !critical && !growth;
    }),
  );
  if (!container) return;
  container.growth = { since: world.now, bytesPerSecond: random.between(50, 1_000) * MIB };
  manifests.interrupt(manifests.specOf(container.sandbox), {
    at: world.now,
    cutToMs: EVICTION_GRACE_MS,
  });
  world.note(`grows the memory of ${containerNameOf(container)}`);
});

export const overfillVolume: Fault = {
  name: 'overfill-volume',
  weight: 1,
  inject(world) {
    const { random, runtime, manifests, kernel } = world;
    const container = random.pick(runtime.running);
    const mount = container?.config.mounts.find(
      ({ containerPath }) => containerPath === DATA_PATHS.disk,
    );
    if (!container || !mount) return;
    const spec = manifests.specOf(container.sandbox);
    if (spec.scheduled && spec.critical) return;
    const path = `${mount.hostPath}/bulk`;
    kernel.files.put(path, '').bulkBytes = 2 * DISK_LIMIT_BYTES;
    world.overfilled.add(path);
    const interrupt = (): void =>
      manifests.interrupt(spec, { at: world.now, cutToMs: EVICTION_GRACE_MS });
    interrupt();
    // An eviction whose record is lost may leave the file, which is then cause for another.
    runtime.events.on('sandboxStarted', (sandbox) => {
      if (manifests.specOf(sandbox) === spec && kernel.files.find(path)) interrupt();
    });
    world.note(`overfills the volume of ${containerNameOf(container)}`);
  },
};

/** The machine has four CPUs, so the third size often has to wait, and the last never fits. */
export const resizePod = inCluster('resize-pod', 5, (cluster, world) => {
  const { random, manifests } = world;
  const spec = random.pick(
    cluster.unfinished.filter(({ spec }) => spec.scheduled.resizePolicy),
  )?.spec;
  if (!spec) return;
  const restarts = spec.scheduled.resizePolicy === 'RestartContainer';
  if (restarts) manifests.interrupt(spec, { at: world.now });
  cluster.resize(spec.name, {
    milliCpu: restarts ? 100 : random.pick([100, 500, 2500, 2500, 9000] as const),
    memoryMi: random.pick([32, 64, 256] as const),
  });
});
