import { pressureSnapshot } from '@caulk/contracts';
import { containerNameOf } from '../actors/runtime/state.js';
import type { Invariant } from './invariant.js';

/** No pod goes on growing or stays past its storage limit, and the node's pressure ends. */
export const relievesPressure: Invariant = {
  name: 'relieves-pressure',
  watch: (world) => ({
    async unsettled() {
      const { runtime, kernel, overfilled } = world;
      const { pressures } = await (await world.bus).fetch(pressureSnapshot);
      const isMounted = (path: string): boolean =>
        runtime.running.some(({ config }) =>
          config.mounts.some(({ hostPath }) => path === `${hostPath}/bulk`),
        );
      for (const path of overfilled) if (!kernel.files.find(path)) overfilled.delete(path);
      return [
        ...pressures.map(({ type, message }) => `the node has ${type}: ${message}`),
        ...runtime.running
          .filter(({ growth }) => growth)
          .map((each) => `${containerNameOf(each)} still grows`),
        ...[...overfilled].filter(isMounted).map((path) => `${path} is still past its limit`),
      ];
    },
  }),
};
