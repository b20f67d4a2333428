import { healthOf, type ServiceName } from '@caulk/contracts';
import { countByKind } from '@caulk/scope';
import { containerNameOf, nameOf } from '../actors/runtime/state.js';
import { BLOCK_DEVICES, CGROUP_ROOT } from '../env/machine.js';
import type { Invariant } from './invariant.js';

/** A damaged file is kept for the operator. */
const MAY_STAY = /\.corrupt-\d+$/;
/** The counter of runs has its count in its name. */
const RUN_COUNT = /(?<=\/highest-run\.)\d+$/;

/** When all pods are gone, the node is as it was. */
export const nothingLeft: Invariant = {
  name: 'nothing-left',
  watch: (world) => ({
    async holdings() {
      const { runtime, kernel } = world;
      const bus = await world.bus;
      const held = [
        ...[...runtime.sandboxes.values()].map(nameOf),
        ...[...runtime.containers.values()].map(containerNameOf),
        ...kernel.files.mounts.map(({ path }) => `the mount ${path}`),
        ...['/var', '/srv', BLOCK_DEVICES, CGROUP_ROOT]
          .flatMap((top) => [...kernel.files.walk(top)])
          .filter((path) => !MAY_STAY.test(path))
          .map((path) => path.replace(RUN_COUNT, 'N')),
      ];
      const services = world.unitsOf('service');
      for (const { actor, process } of services) {
        const counts = process ? [...countByKind(process.scope.census())] : [];
        held.push(
          ...counts.map(([kind, count]) => `${count} of ${kind} in the census of ${actor.name}`),
        );
      }
      for (const { actor } of services) {
        const { problems } = await bus.request(healthOf(actor.name as ServiceName), null);
        held.push(...problems.map((problem) => `${actor.name}'s problem: ${problem}`));
      }
      return held;
    },
  }),
};
