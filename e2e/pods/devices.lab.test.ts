import { startDevicePlugin } from '@caulk/plugin-kit';
import { testScope } from '@caulk/scope/testing';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, note, POLITE, startNode } from './node.js';

const RESOURCE = 'example.com/widget';
const withDevice = (name) => ({
  containers: [
    container('main', `${note(`${name}-got-$WIDGET`)}; ${POLITE}`, {
      resources: { limits: { [RESOURCE]: 1 } },
    }),
  ],
});

describeWith(['containerd', 'nats-server'], 'pods with devices', () => {
  test('a pod waits for its plugin, keeps its device over a restart, and hands it on', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    node.write('first', withDevice('first'));
    await expect
      .poll(() => node.view('first'))
      .toMatchObject({
        pod: { status: { phase: 'Pending' } },
        waiting: { message: expect.stringContaining(RESOURCE) },
      });
    expect(await node.sandboxes()).toEqual([]);

    const preStarts = [];
    const plugin = await startDevicePlugin(scope, {
      resourceName: RESOURCE,
      devices: ['w0'],
      rootDir: node.agent.rootDir,
      allocate: (ids) => ({ envs: { WIDGET: ids.join() } }),
      preStart: (ids) => void preStarts.push(ids),
    });
    await node.ready('first');
    await expect.poll(() => node.notes('first')).toEqual(['first-got-w0']);
    expect(preStarts).toEqual([['w0']]);
    const health = async () =>
      (await node.status('first')).containerStatuses[0].allocatedResourcesStatus;
    const held = (health) => [{ name: RESOURCE, resources: [{ resourceID: 'w0', health }] }];
    await expect.poll(health).toEqual(held('Healthy'));
    plugin.setDevices([{ id: 'w0', healthy: false }]);
    await expect.poll(health).toEqual(held('Unhealthy'));
    plugin.setDevices(['w0']);

    node.write('second', withDevice('second'));
    const id = await node.containerId('first');
    await node.agent.kill();
    await node.agent.start();
    await expect.poll(health).toEqual(held('Healthy'));
    // The record may be from before the start, until the runtime has been asked.
    await expect.poll(() => node.containerId('first')).toBe(id);
    await expect.poll(async () => (await node.view('second'))?.waiting).toBeDefined();
    expect(node.notes('second')).toEqual([]);

    node.remove('first');
    await expect.poll(() => node.notes('second')).toEqual(['second-got-w0']);
    node.remove('second');
    await node.expectClean();
  });
});
