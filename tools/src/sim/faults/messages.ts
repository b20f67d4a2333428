import type { MessageFault } from '../env/broker.js';
import { type Fault, last } from './fault.js';

export const LONGEST_MESSAGE_DELAY_MS = 20_000;

function disturb(does: MessageFault['does']): Fault {
  return {
    name: `${does}-messages`,
    weight: 2,
    async inject(world, scope) {
      const { random, kernel } = world;
      const share = random.between(0.03, 0.6);
      const choose = (): MessageFault | undefined =>
        random.chance(share)
          ? { does, delayMs: random.between(1, LONGEST_MESSAGE_DELAY_MS) }
          : undefined;
      kernel.broker.faults.add(choose);
      scope.defer(() => kernel.broker.faults.delete(choose));
      await last(world, scope, `will ${does} ${Math.round(share * 100)}% of messages`, 120_000);
    },
  };
}

export const loseMessages = disturb('lose');
export const repeatMessages = disturb('repeat');
export const delayMessages = disturb('delay');

export const stopBroker: Fault = {
  name: 'stop-broker',
  weight: 2,
  async inject(world, scope) {
    const { broker } = world.kernel;
    broker.running = false;
    scope.defer(() => (broker.running = true));
    broker.disconnect();
    await last(world, scope, 'stops the broker', 60_000);
  },
};
