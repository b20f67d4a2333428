import type { Fault } from './fault.js';

export const stepClock: Fault = {
  name: 'step-clock',
  weight: 1,
  inject(world) {
    const { random, kernel } = world;
    const byMs = Math.round(random.between(500, 86_400_000)) * random.pick([1, -1]);
    world.note(`steps the clock by ${byMs / 1000} s`);
    kernel.stepClock(byMs);
  },
};
