import { getHeapCodeStatistics } from 'node:v8';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { openDescriptors } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { heapAfterGc, rounds } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { GPU, ids, startNode } from './support/node.js';

const FULL = process.env.CAULK_TEST_FULL === '1';

/** V8 compiles over 1 MB of code in the first 1,000 rounds. A short run must leave that out. */
async function heapInUse() {
  return (await heapAfterGc()) - (FULL ? 0 : getHeapCodeStatistics().code_and_metadata_size);
}

// The plugin is in this process too, so its side counts towards the descriptors and the heap.
test.for(['alive throughout', 'restarting each round'])(
  'double registration: a plugin with 512 devices, %s, costs nothing',
  { timeout: 1_800_000 },
  async (mode) => {
    await using scope = testScope();
    const node = await startNode(scope);
    const options = { resourceName: GPU, devices: ids(512), rootDir: node.rootDir };
    let plugin = await node.plugin(options);
    const repeat = async (count) => {
      for (let round = 0; round < count; round++) {
        if (mode !== 'alive throughout') {
          await plugin.close();
          plugin = await startDevicePlugin(scope, options);
        }
        await Promise.all([plugin.register(), plugin.register()]);
      }
      await expect.poll(() => [plugin.streams.open, plugin.connections.open]).toEqual([1, 1]);
      await expect.poll(() => node.resource()).toMatchObject({ allocatable: 512 });
      await expect
        .poll(() => node.plugins())
        .toMatchObject([{ state: 'serving', routes: ['kubelet'] }]);
      await node.pod([]).allocate();
    };
    await repeat(rounds(1_000, 40));
    const leaks = await node.checkLeaks();
    const before = { descriptors: openDescriptors().size, heap: await heapInUse() };
    await repeat(rounds(2_000, 60));
    await leaks.verify();
    await expect.poll(() => openDescriptors().size).toBe(before.descriptors);
    const growth = (await heapInUse()) - before.heap;
    if (FULL) console.log(`${mode}: the heap grew by ${growth} bytes`);
    expect(growth).toBeLessThan(1e6);
  },
);
