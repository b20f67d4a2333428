import type { World } from '../world.js';

export interface Checks {
  afterStep?: () => void;
  /** Asked once the faults have ended, until it names nothing or the time is up. */
  unsettled?: () => string[] | Promise<string[]>;
  /** What a node with no pods has. It must be the same at the end as at the start. */
  holdings?: () => string[] | Promise<string[]>;
}

export interface Invariant {
  name: string;
  /** Called before the node boots. It may also listen to the world's events, and `fail` there. */
  watch(world: World, fail: (message: string) => void): Checks;
}
