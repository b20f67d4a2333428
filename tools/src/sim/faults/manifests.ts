import { randomSpec } from '../pod-specs.js';
import type { World } from '../world.js';
import type { Fault } from './fault.js';

const NAMES = ['a', 'b', 'c', 'd', 'e'] as const;

function anyWanted({ random, manifests }: World): string | undefined {
  return random.pick([...manifests.wanted.values()].filter(({ scheduled }) => !scheduled))?.name;
}

export const writeManifest: Fault = {
  name: 'write-manifest',
  weight: 10,
  inject({ random, manifests, config }) {
    const name = random.pick(NAMES);
    manifests.write({
      ...randomSpec(random, `${name}${manifests.all.size}`, name),
      pinned: config.cpuManagerPolicy === 'static' && random.chance(0.5),
    });
  },
};

export const removeManifest: Fault = {
  name: 'remove-manifest',
  weight: 3,
  inject(world) {
    const name = anyWanted(world);
    if (name) world.manifests.remove(name);
  },
};

/** The pod comes back with its old UID, often while it still stops. */
export const restoreManifest: Fault = {
  name: 'restore-manifest',
  weight: 3,
  async inject(world, scope) {
    const spec = world.manifests.wanted.get(anyWanted(world) ?? '');
    if (!spec) return;
    world.manifests.remove(spec.name);
    await scope.sleep(world.random.between(100, 30_000));
    world.manifests.write(spec);
  },
};
