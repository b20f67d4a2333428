import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import type { Cluster } from '../cluster/index.js';
import { randomScheduledSpec, type ScheduledSpec } from '../cluster/pods.js';
import type { World } from '../world.js';
import { type Fault, last } from './fault.js';

const NAMES = ['p', 'q', 'r', 's'] as const;

/** One that only a node in a cluster can have. */
export function inCluster(
  name: string,
  weight: number,
  inject: (cluster: Cluster, world: World, scope: Scope) => void | Promise<void>,
): Fault {
  return {
    name,
    weight,
    inject: (world, scope) => world.cluster && inject(world.cluster, world, scope),
  };
}

function anyPod({ pods }: Cluster, { random }: World): ScheduledSpec | undefined {
  return random.pick([...pods.values()])?.spec;
}

export const createPod = inCluster('create-pod', 8, (cluster, { random, manifests }) => {
  const name = random.pick(NAMES.filter((each) => !cluster.named(each)));
  if (!name) return;
  const id = `${name}${manifests.all.size}`;
  cluster.create(randomScheduledSpec(random, id, name, cluster.offered));
});

export const deletePod = inCluster('delete-pod', 4, (cluster, world) =>
  cluster.delete(anyPod(cluster, world)?.name ?? ''),
);

/** As a StatefulSet does it: the successor wants the volumes while they are being taken down. */
export const replacePod = inCluster('replace-pod', 3, async (cluster, world, scope) => {
  const spec = anyPod(cluster, world);
  if (!spec) return;
  const changed = new Wakeup();
  scope.on(cluster.events, 'changed', changed.notify);
  cluster.delete(spec.name);
  while (cluster.named(spec.name)) await changed.wait(scope, NO_DEADLINE);
  cluster.create({ ...spec, id: `${spec.name}${world.manifests.all.size}` });
});

export const forceDelete = inCluster('force-delete', 2, (cluster, world) => {
  const spec = anyPod(cluster, world);
  if (!spec) return;
  cluster.delete(spec.name, true);
  if (world.random.chance(0.5))
    cluster.create({ ...spec, id: `${spec.name}${world.manifests.all.size}` });
});

export const growVolume = inCluster('grow-volume', 1, (cluster, world) => {
  const kinds = cluster.offered.volumes.filter(({ driver, inline }) => driver && !inline);
  cluster.grow(world.random.pick(kinds)?.name ?? '');
});

export const stopApiServer = inCluster('stop-api-server', 2, async (cluster, world, scope) => {
  cluster.reachable = false;
  scope.defer(() => {
    cluster.reachable = true;
    cluster.changed();
  });
  await last(world, scope, 'stops the API server', 120_000);
});
