import type { Invariant } from './invariant.js';

export const noDeleteThroughMount: Invariant = {
  name: 'no-delete-through-mount',
  watch({ kernel }, fail) {
    kernel.events.on('deletedThroughMount', (path, mountPoint) => {
      fail(`${path} was deleted through the mount at ${mountPoint}`);
    });
    return {};
  },
};

export const troubleStaysWithPod: Invariant = {
  name: 'trouble-stays-with-pod',
  watch({ kernel }, fail) {
    kernel.events.on('sharedThreadRisked', (who, path) => {
      fail(`${who} went to a file server for ${path}, on a thread that all pods share`);
    });
    return {};
  },
};
