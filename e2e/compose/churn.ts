import {
  healthOf,
  pluginsSnapshot,
  podsSnapshot,
  streamsSnapshot,
  terminationsSnapshot,
  listDevices,
} from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { askEachService } from '@caulk/service';
import { run } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { podOf, runningContainers } from './pods.js';
import type { World } from './world.js';

export const RESOURCE = 'example.com/accelerator';
/** One for the steady pod, and one that the churning pods hand to each other. */
export const DEVICES = ['first', 'second'];
export const WITH_DEVICE = { resources: { limits: { [RESOURCE]: 1 } } };

const HELD_ONCE = { connections: 1, streams: 1 };

/** Keeps pods, plugins and streams coming and going, and notes each device with two holders. */
export class Churn {
  readonly clashes: string[] = [];
  readonly #world: World;
  #turn = 0;
  #pod: string | undefined;
  #plugin: string | undefined;

  constructor(world: World) {
    this.#world = world;
  }

  /** A turn that has begun is finished before `scope` closes. */
  run(scope: Scope): void {
    const { stack } = this.#world;
    repeat(scope, 1_500, async () => this.#replacePod());
    repeat(scope, 700, () => this.#replacePlugin());
    // It fails during a fault, as it should, and is killed in mid-stream at the end.
    const exec = ['exec', stack.podName('steady'), '--', 'sleep', '0.5'];
    repeat(scope, 1_000, (task) => run(task, stack.kubectlPath, exec, { env: stack.clientEnv }));
  }

  watchDevices(scope: Scope): void {
    repeat(scope, 100, async () => {
      const running = await runningContainers(this.#world.stack).catch(() => []);
      const held = running.flatMap(({ devices }) => devices);
      if (new Set(held).size < held.length) this.clashes.push(JSON.stringify(running));
    });
  }

  /** Throws unless the runtime, the plugins and every service agree with the last turn. */
  async checkConverged(): Promise<void> {
    const { stack, found, registering } = this.#world;
    const bus = stack.bus();
    const brief = { timeoutMs: 2_000 };
    const wanted = [this.#pod!, 'steady'].map(stack.podName);
    const running = await runningContainers(stack);
    expect(running.map(({ pod }) => pod).sort(), 'running').toEqual(wanted);
    const { pods } = await bus.fetch(podsSnapshot, brief);
    expect(pods.map(({ pod }) => `${pod.metadata.name} ${pod.status?.phase}`).sort()).toEqual(
      wanted.map((name) => `${name} Running`),
    );
    const { devices } = await bus.request(listDevices, { resource: RESOURCE }, brief);
    expect(devices.map(({ id, holder }) => `${id} ${holder?.name}`).sort()).toEqual(
      running.map(({ devices: [id], pod }) => `${id} ${pod}`).sort(),
    );
    expect(await bus.fetch(terminationsSnapshot, brief)).toEqual({ terminations: [] });
    expect(await bus.fetch(streamsSnapshot, brief)).toEqual({ streams: [] });
    const { plugins } = await bus.fetch(pluginsSnapshot, brief);
    const serving = plugins.filter(({ state }) => state === 'serving').map(({ name }) => name);
    expect(serving.sort()).toEqual([RESOURCE, this.#plugin]);
    expect(await registering('counts')).toMatchObject({ [RESOURCE]: HELD_ONCE });
    expect(await found('counts')).toMatchObject({ [this.#plugin!]: HELD_ONCE });
    const answers = await askEachService(bus, healthOf);
    expect(answers.filter(({ reply }) => !reply?.ready)).toEqual([]);
  }

  async clear(): Promise<void> {
    if (this.#pod) this.#world.stack.removeManifest(this.#pod);
    if (this.#plugin) await this.#world.found('close', this.#plugin);
  }

  /** The successor has another name, so only the want of the device holds it back. */
  #replacePod(): void {
    const { stack } = this.#world;
    if (this.#pod) stack.removeManifest(this.#pod);
    this.#pod = `churn-${++this.#turn}`;
    stack.writeManifest(this.#pod, podOf(this.#pod, WITH_DEVICE));
  }

  async #replacePlugin(): Promise<void> {
    const { found, registering } = this.#world;
    if (this.#plugin) await found('close', this.#plugin);
    const resourceName = `example.com/churn-${++this.#turn % 3}`;
    this.#plugin = resourceName;
    await found('start', { resourceName, devices: ['a', 'b'], route: 'watcher' });
    // Not awaited: a frozen device-manager would hold up the turn.
    void registering('registerTwice', RESOURCE).catch(() => undefined);
  }
}

function repeat(scope: Scope, pauseMs: number, turn: (task: Scope) => Promise<unknown>): void {
  scope.task('churn', '', async (task) => {
    for (;;) {
      await turn(task);
      await task.sleep(pauseMs);
    }
  });
}
