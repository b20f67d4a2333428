import type { Actor } from '../actors/actor.js';
import { type Fault, last } from './fault.js';

/** The kill lands on one of the program's next steps, so mostly where it is busy. */
function kill(kind: Actor['kind'], weight: number): Fault {
  return {
    name: `kill-${kind}`,
    weight,
    async inject(world, scope) {
      const { random } = world;
      const unit = random.pick(world.unitsOf(kind));
      const process = unit?.process;
      if (!unit || !process) return;
      process.stepsLeft = Math.floor(random.between(1, 300)) - 1;
      scope.defer(() => process.kill());
      world.note(`kills ${process.name} after ${process.stepsLeft} more steps`);
      if (random.chance(0.25)) unit.holdDown(scope);
      await scope.sleep(random.between(2_000, 60_000));
    },
  };
}

export const killService = kill('service', 8);
export const killPlugin = kill('plugin', 2);
export const killRuntime = kill('runtime', 2);

/** As when `caulk up`, which has them all in one process, is killed. */
export const killAgent: Fault = {
  name: 'kill-agent',
  weight: 2,
  async inject(world, scope) {
    for (const unit of world.unitsOf('service')) {
      unit.holdDown(scope);
      unit.process?.kill();
    }
    await last(world, scope, 'keeps the agent down', 60_000);
  },
};

/** SIGTERM. */
export const restart: Fault = {
  name: 'restart',
  weight: 4,
  inject(world) {
    const process = world.random.pick(world.unitsOf('service', 'plugin'))?.process;
    if (!process) return;
    world.note(`sends SIGTERM to ${process.name}`);
    process.after(0, () => {
      process.scope.end();
      process.scope.onClosed(() => process.kill());
    });
  },
};

export const freeze: Fault = {
  name: 'freeze',
  weight: 2,
  async inject(world, scope) {
    const process = world.random.pick(world.units)?.process;
    if (!process) return;
    process.freeze(scope);
    await last(world, scope, `freezes ${process.name}`, 40_000);
  },
};

/** With no warning, and with the loss of what was not synced. */
export const reboot: Fault = {
  name: 'reboot',
  weight: 1,
  async inject(world, scope) {
    for (const unit of world.units) unit.holdDown(scope);
    const down = last(world, scope, 'cuts the power', 60_000);
    world.kernel.cutPower();
    await down;
  },
};
