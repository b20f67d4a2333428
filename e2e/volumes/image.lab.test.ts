import { testScope } from '@caulk/scope/testing';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, POLITE, startNode } from '../pods/node.js';

const IMAGE = 'localhost/model:1';

describeWith(['containerd', 'nats-server'], 'an image volume', () => {
  test('waits for a runtime that has them, and is then given by its ID', async () => {
    await using scope = testScope();
    const node = await startNode(scope, { proxy: {} });
    await node.containerd.importImage({ name: IMAGE, files: { weights: '1' } });
    let version = '1.6.20';
    node.faults.watch(
      'version',
      (_request, response) => (response.runtimeVersion = version),
      'after',
    );
    const mounts = {};
    node.faults.watch('createContainer', ({ config }) => {
      // The lab's containerd could not mount it.
      const [mount] = config.mounts.splice(
        config.mounts.findIndex(({ containerPath }) => containerPath === '/model'),
        1,
      );
      mounts[config.metadata.name] = mount;
    });
    const write = (name, mount = {}) =>
      node.write(name, {
        hostNetwork: true,
        volumes: [{ name: 'model', image: { reference: IMAGE, pullPolicy: 'IfNotPresent' } }],
        containers: [
          container(name, POLITE, {
            volumeMounts: [{ name: 'model', mountPath: '/model', ...mount }],
          }),
        ],
      });
    const waitsFor = (name, pattern) =>
      expect
        .poll(async () => (await node.status(name))?.containerStatuses[0].state.waiting?.message, {
          timeout: 60_000,
        })
        .toMatch(pattern);

    write('whole');
    write('part', { subPath: 'weights' });
    await waitsFor(
      'whole',
      /containerd 1.6.20 cannot mount this image volume: use containerd 2.1 or later/,
    );
    expect(mounts).toEqual({});
    version = '2.1.0';
    await node.ready('whole');
    await waitsFor('part', /containerd 2.1.0 .* 2.2 for a subPath/);
    version = '2.2.0';
    await node.ready('part');

    const { image } = await node.runtime.image('imageStatus', {
      image: { image: IMAGE, annotations: {}, userSpecifiedImage: '', runtimeHandler: '' },
      verbose: false,
    });
    const common = { hostPath: '', readonly: true, image: { image: image.id } };
    expect(mounts).toMatchObject({
      whole: { ...common, imageSubPath: '' },
      part: { ...common, imageSubPath: 'weights' },
    });
    for (const name of ['whole', 'part']) node.remove(name);
    await node.expectClean();
  });
});
