import { join } from 'node:path';
import { CLAIMS_CHECKPOINT } from '@caulk/contracts';
import type { World } from '../world.js';
import { inCluster } from './cluster.js';

/** Its owner is killed too, as only its next start reads the file. */
function damage(world: World, owner: string, path: string): void {
  world.note(`damages ${path}`);
  world.units.find(({ actor }) => actor.name === owner)?.process?.kill();
  world.kernel.files.put(path, '{"dri');
}

/** Only a pod's record of a persistent volume, since the API server can still say what that was. */
export const damageVolumeRecord = inCluster('damage-volume-record', 1, (_cluster, world) => {
  const paths = [...world.kernel.files.walk(join(world.config.rootDir, 'pods'))];
  const path = world.random.pick(paths.filter((each) => /\/pv-[^/]+\/vol_data\.json$/.test(each)));
  if (path) damage(world, 'volume-manager', path);
});

export const damageClaimCheckpoint = inCluster('damage-claim-checkpoint', 1, (cluster, world) => {
  damage(world, 'device-manager', join(world.config.rootDir, CLAIMS_CHECKPOINT));
  // No agent can undo what only the checkpoint knew of, even if its prepare lands later.
  cluster.storage.onRecord.clear();
});
