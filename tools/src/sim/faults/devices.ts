import { RESOURCES } from '../actors/device-plugin.js';
import { type Fault, last } from './fault.js';

export const breakDevice: Fault = {
  name: 'break-device',
  weight: 2,
  async inject(world, scope) {
    const { random, unhealthy, events } = world;
    const id = random.pick(random.pick(RESOURCES).devices) ?? '';
    unhealthy.add(id);
    events.emit('healthChanged');
    scope.defer(() => {
      unhealthy.delete(id);
      events.emit('healthChanged');
    });
    await last(world, scope, `breaks ${id}`, 300_000);
  },
};
