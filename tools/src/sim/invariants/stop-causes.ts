import { LABEL } from '@caulk/cri';
import type { ExecSyncRequest } from '@caulk/proto/cri';
import type { Container, Sandbox } from '../actors/runtime/state.js';
import type { Interruption } from '../manifests.js';
import type { World } from '../world.js';
import { Excuses } from './excuses.js';

/** Why the agent may stop a container, judged from outside it. */
export class StopCauses {
  readonly #world: World;
  readonly #excuses: Excuses;
  /** By ID, since when a sandbox has been dead, or a container may have failed a probe or a hook. */
  readonly #troubled = new Map<string, number>();

  constructor(world: World) {
    this.#world = world;
    this.#excuses = new Excuses(world.manifests);
    const trouble = (id: string): void => {
      if (!this.#troubled.has(id)) this.#troubled.set(id, world.now);
    };
    world.events.on('probesFail', ({ id }) => trouble(id));
    world.runtime.events.on('exited', trouble);
    world.kernel.events.on('callFaulted', ({ method, request }, { does }) => {
      const { containerId, timeout } = request as ExecSyncRequest;
      // A hook that fails in the runtime has failed. A probe that could not be made has not.
      if (method === 'execSync' && timeout === 0n && does === 'fail') trouble(containerId);
    });
  }

  /** Each with the moment from which it has held. None for a wanted, healthy container. */
  of(sandbox: Sandbox, container?: Container): Interruption[] {
    const { manifests } = this.#world;
    const spec = manifests.specOf(sandbox);
    const moments = [
      this.#troubled.get(sandbox.id),
      this.#troubled.get(container?.id ?? ''),
      this.#endedAt(sandbox),
    ];
    const causes: Interruption[] = moments.flatMap((at) => (at === undefined ? [] : { at }));
    if (manifests.drain) causes.push(manifests.drain);
    const free = causes.length > 0 || !manifests.isWanted(spec);
    const excused = this.#excuses.claim(spec, sandbox.config.labels[LABEL.run]);
    return free || excused ? [...causes, ...manifests.interruptionsOf(spec)] : [];
  }

  /** When the pod's work was over, so that only its sidecars and sandbox were left to stop. */
  #endedAt(sandbox: Sandbox): number | undefined {
    const { manifests, runtime } = this.#world;
    const spec = manifests.specOf(sandbox);
    if (spec.restartPolicy === 'Always') return undefined;
    const all = [...runtime.containers.values()].filter(
      (each) => manifests.specOf(each.sandbox) === spec,
    );
    const lastOf = (name: string): Container | undefined =>
      all.findLast((each) => each.name === name);
    const ends = (kind: string, isOver: (last: Container) => boolean): (number | undefined)[] =>
      spec.containers
        .filter((each) => each.kind === kind)
        .map(({ name }) => lastOf(name))
        .map((last) => (last && isOver(last) ? last.exitedAt : undefined));
    const never = spec.restartPolicy === 'Never';
    const apps = ends('app', ({ exitCode }) => never || exitCode === 0);
    if (apps.every((at) => at !== undefined)) return Math.max(...apps);
    return ends('init', ({ exitCode }) => never && exitCode !== 0).find((at) => at !== undefined);
  }
}
