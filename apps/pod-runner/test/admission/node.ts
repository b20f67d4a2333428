import { nodeWith } from '../resources/support.js';

/** A node that has nothing against any pod but its room. */
export const nodeState = (room) => ({
  facts: nodeWith(),
  room,
  pressures: [],
  devices: {},
  runtime: { hasStrictGroups: false },
  twinOf: () => undefined,
});
