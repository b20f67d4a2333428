import type { Scope } from '@caulk/scope';
import type { World } from '../world.js';

/** Something that the world does to the node. */
export interface Fault {
  name: string;
  /** How often it comes, relative to the others. */
  weight: number;
  /** `scope` closes when this resolves, or when all faults end. What lasts is undone then. */
  inject(world: World, scope: Scope): void | Promise<void>;
}

/** Lets a fault last for up to `longestMs`. */
export function last(world: World, scope: Scope, what: string, longestMs: number): Promise<void> {
  const ms = world.random.between(longestMs / 100, longestMs);
  world.note(`${what}, for ${(ms / 1000).toFixed(1)} s`);
  return scope.sleep(ms);
}
