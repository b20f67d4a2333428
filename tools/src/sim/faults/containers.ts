import { containerNameOf, nameOf, type Sandbox } from '../actors/runtime/state.js';
import { type Fault, last } from './fault.js';

export const endContainer: Fault = {
  name: 'end-container',
  weight: 4,
  inject(world) {
    const { random, runtime } = world;
    const container = random.pick(runtime.running);
    if (!container) return;
    world.note(`ends ${containerNameOf(container)}`);
    if (random.chance(0.2)) runtime.endContainer(container, 137, 'OOMKilled');
    else runtime.endContainer(container, random.integer(2));
  },
};

export const sickenContainer: Fault = {
  name: 'sicken-container',
  weight: 2,
  async inject(world, scope) {
    const container = world.random.pick(world.runtime.running);
    if (!container) return;
    container.sick = true;
    scope.defer(() => (container.sick = false));
    world.events.emit('probesFail', container);
    await last(world, scope, `fails the probes of ${containerNameOf(container)}`, 600_000);
  },
};

export const endSandbox: Fault = {
  name: 'end-sandbox',
  weight: 2,
  inject(world) {
    const sandbox = world.random.pick(
      [...world.runtime.sandboxes.values()].filter(({ alive }) => alive),
    );
    if (!sandbox) return;
    world.note(`ends ${nameOf(sandbox)}`);
    world.runtime.endSandbox(sandbox);
  },
};

export const sandboxesDieAtStart: Fault = {
  name: 'sandboxes-die-at-start',
  weight: 1,
  async inject(world, scope) {
    const { random, runtime } = world;
    scope.on(runtime.events, 'sandboxStarted', (sandbox: Sandbox) => {
      scope.after(random.between(1, 200), () => runtime.endSandbox(sandbox));
    });
    await last(world, scope, 'ends each sandbox as it starts', 120_000);
  },
};
