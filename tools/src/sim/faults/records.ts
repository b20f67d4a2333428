import { stateDirOf } from '@caulk/service';
import type { Fault } from './fault.js';

/** pod-runner is killed too, as only its next start reads the record. */
export const loseRecord: Fault = {
  name: 'lose-record',
  weight: 2,
  inject(world) {
    const { random, kernel, config, units } = world;
    const paths = [...kernel.files.walk(stateDirOf(config.rootDir, 'pod-runner'))];
    const path = random.pick(paths.filter((each) => /\/run-\d+\.json$/.test(each)));
    if (!path) return;
    const damages = random.chance(0.5);
    world.note(`${damages ? 'damages' : 'removes'} ${path}`);
    units.find(({ actor }) => actor.name === 'pod-runner')?.process?.kill();
    if (damages) kernel.files.put(path, '{"version":1,"da');
    else kernel.files.remove(path);
  },
};
