import { listDevices } from '@caulk/contracts';
import { LABEL } from '@caulk/cri';
import { RESOURCES } from '../actors/device-plugin.js';
import type { Invariant } from './invariant.js';

/** Every device is offered. It is held by the pod that uses it, and by no pod without a sandbox. */
export const devicesConverge: Invariant = {
  name: 'devices-converge',
  watch: ({ bus, runtime }) => ({
    async unsettled() {
      const { devices } = await (await bus).request(listDevices, {});
      const uids = [...runtime.sandboxes.values()].flatMap(({ alive, config }) =>
        alive ? config.labels[LABEL.podUid] : [],
      );
      return RESOURCES.flatMap((resource) => resource.devices).flatMap((id) => {
        const { health = 'not listed', holder } = devices.find((each) => each.id === id) ?? {};
        const user = runtime.running.find(({ config }) =>
          config.devices.some(({ hostPath }) => hostPath === `/dev/${id}`),
        );
        if (health !== 'Healthy') return `${id} is ${health}`;
        if (user && holder?.uid !== user.config.labels[LABEL.podUid])
          return `${id} is in use, and is not held for its user`;
        return holder && !uids.includes(holder.uid)
          ? `${id} is held for ${JSON.stringify(holder)}, which has no sandbox`
          : [];
      });
    },
  }),
};
