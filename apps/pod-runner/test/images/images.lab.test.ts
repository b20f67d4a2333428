import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { countByKind, ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { BUSYBOX_IMAGE, describeWith, freePort, PAUSE_IMAGE, tempDir } from '@caulk/tools/lab';
import { expect, test, vi } from 'vitest';
import { ImageCleanUp } from '../../src/images/clean-up.js';
import { createImages } from '../../src/images/index.js';
import { Puller } from '../../src/images/puller.js';
import { ImageUsage } from '../../src/images/usage.js';
import { startContainer } from '../logs/container.js';
import { serviceWithoutBus } from '../manifests/service.js';

import { answering, writeProviders } from './provider-script.js';
import { NO_OBJECTS, node, request, startRegistry } from './support.js';

/** A registry that never answers. `open` has the repositories that containerd is waiting for. */
async function startSilentRegistry(scope, containerd) {
  const open = new Set();
  const server = createServer(({ url, socket }) => {
    const name = url.split('/')[2];
    open.add(name);
    socket.once('close', () => open.delete(name));
  });
  await once(ownServer(scope, server).listen(0, '127.0.0.1'), 'listening');
  const host = `127.0.0.1:${server.address().port}`;
  containerd.trustRegistry(host);
  return { host, open: () => [...open].sort() };
}

describeWith(['containerd', 'docker-registry'], 'images', () => {
  test('each pull policy, and the backoff', async () => {
    await using scope = testScope();
    const { containerd, images } = await node(scope);
    const { host, push } = await startRegistry(scope, containerd);
    const run = scope.child('run');
    const ensure = (image, policy) => images.ensure(run, run, request(image, policy));

    await expect(ensure('Bad Name')).rejects.toMatchObject({ reason: 'InvalidImageName' });
    await expect(ensure(`${host}/app`, 'Never')).rejects.toMatchObject({
      reason: 'ErrImageNeverPull',
    });
    await push('app:latest', { User: '1000' });
    const first = await ensure(`${host}/app`);
    expect(first).toEqual({ ref: expect.stringMatching(/^sha256:/), uid: 1000n, username: '' });
    await push('app:latest', { User: 'nobody' });
    expect(await ensure(`${host}/app`)).toEqual(first);
    expect(await ensure(`${host}/app`, 'Never')).toEqual(first);
    expect(await ensure(`${host}/app`, 'Always')).toEqual({
      ref: expect.not.stringMatching(first.ref),
      username: 'nobody',
    });

    vi.useFakeTimers({ toFake: ['performance'] });
    scope.defer(() => vi.useRealTimers());
    const delays = [];
    for (let failure = 0; failure < 7; failure++) {
      await expect(ensure(`${host}/late`)).rejects.toMatchObject({
        reason: 'ErrImagePull',
        message: expect.stringContaining('not found'),
      });
      const { reason, retryAfterMs } = await ensure(`${host}/late`).catch((error) => error);
      delays.push(`${reason} ${retryAfterMs / 1000}`);
      if (failure < 6) vi.advanceTimersByTime(retryAfterMs);
    }
    expect(delays).toEqual(
      [10, 20, 40, 80, 160, 300, 300].map((seconds) => `ImagePullBackOff ${seconds}`),
    );

    await push('late:latest', { User: '7' });
    await expect(ensure(`${host}/late`)).rejects.toMatchObject({ reason: 'ImagePullBackOff' });
    const otherRun = scope.child('run');
    await images.ensure(otherRun, otherRun, request(`${host}/late`));
    expect(await ensure(`${host}/late`)).toMatchObject({ uid: 7n });
  });

  test("a registry with a password takes the node's credentials, with no restart", async () => {
    await using scope = testScope();
    const { containerd, images, service } = await node(scope);
    const { host, push } = await startRegistry(scope, containerd, { password: true });
    await push('team/app:1', { User: '5' });
    const ensureWith = async (auths) => {
      writeFileSync(join(service.config.rootDir, 'config.json'), JSON.stringify({ auths }));
      await using run = scope.child('run');
      return await images.ensure(run, run, request(`${host}/team/app:1`)).catch((error) => error);
    };
    const [right, wrong] = [
      { auth: btoa('user:secret') },
      { username: 'user', password: 'hunter2' },
    ];

    expect(await ensureWith({})).toMatchObject({ reason: 'ErrImagePull' });
    const refusal = await ensureWith({ [host]: wrong, [`${host}/other`]: right });
    expect(refusal).toMatchObject({
      reason: 'ErrImagePull',
      message: expect.stringContaining('401'),
    });
    expect(refusal.message).not.toContain('hunter2');
    expect(
      await ensureWith({ [`${host}/team`]: wrong, [`http://${host}/v2/`]: right }),
    ).toMatchObject({ uid: 5n });
  });

  test("a provider's credentials open a registry, and one that hangs holds up no other image", async () => {
    await using scope = testScope();
    const port = await freePort();
    const [host, matchImages] = [`127.0.0.1:${port}`, [`127.0.0.*:${port}/team`]];
    const login = (password) => answering({ [host]: { username: 'user', password } });
    const { settings, requestsTo } = writeProviders(scope, {
      stale: { script: login('hunter2'), matchImages: [host] },
      broken: { script: 'echo hunter2; exit 1', matchImages: [host] },
      right: { script: login('secret'), matchImages },
      hung: { script: 'sleep 600', matchImages: [`${host}/hung`] },
    });
    const { containerd, images } = await node(scope, settings);
    const { push } = await startRegistry(scope, containerd, { password: true, port });
    await push('team/app:1', { User: '5' });
    const run = scope.child('run');
    const ensure = (name, policy?) =>
      images.ensure(run, run, request(`${host}/${name}`, policy)).catch((error) => error);

    const hung = ensure('hung');
    await expect.poll(() => requestsTo('hung')).toHaveLength(1);
    expect(await ensure('team/app:1')).toMatchObject({ uid: 5n });
    expect(await ensure('team/app:1', 'Never')).toMatchObject({ uid: 5n });
    expect(requestsTo('right')).toMatchObject([{ image: `${host}/team/app` }]);
    const { message } = await ensure('other');
    expect(message).toMatch(/401.*provider broken was passed over: it exited with 1/);
    expect(message).not.toContain('hunter2');
    await run.close();
    expect(await hung).toMatchObject({ name: 'AbortError' });
  });

  test('pulls are serial, and an abort cancels a pull or its place in the queue', async () => {
    await using scope = testScope();
    const { containerd, images, service, runtime } = await node(scope);
    const { host, open } = await startSilentRegistry(scope, containerd);
    const runs = scope.child('runs');
    const begin = (name, source = images) => {
      const run = runs.child('run');
      const outcome = source
        .ensure(run, run, request(`${host}/${name}`, 'Always'))
        .catch((error) => error);
      return { run, outcome };
    };
    const [a, b, c] = ['a', 'b', 'c'].map((name) => begin(name));
    await expect.poll(open).toEqual(['a']);
    await expect(images.ensure(a.run, a.run, request(BUSYBOX_IMAGE))).resolves.toHaveProperty(
      'ref',
    );
    await b.run.close();
    expect(await b.outcome).toMatchObject({ name: 'AbortError' });
    expect(open()).toEqual(['a']);
    await a.run.close();
    await expect.poll(open).toEqual(['c']);
    await c.run.close();
    await expect.poll(open).toEqual([]);
    expect([...countByKind(runs.census())]).toEqual([['runs', 1]]);

    const withSettings = (settings) =>
      createImages({ ...service, config: { ...service.config, ...settings } }, runtime, NO_OBJECTS)
        .puller;
    const timed = begin('slow', withSettings({ imagePullTimeoutMs: 200 }));
    expect(await timed.outcome).toMatchObject({
      reason: 'ErrImagePull',
      message: expect.stringMatching(/deadline|ms/i),
    });
    const parallel = withSettings({ maxParallelImagePulls: 2 });
    for (const name of ['d', 'e', 'f']) begin(name, parallel);
    await expect.poll(open).toEqual(['d', 'e']);
  });

  test('a runtime that is down costs no backoff', async () => {
    await using scope = testScope();
    const service = serviceWithoutBus(scope, {
      containerRuntimeEndpoint: `unix://${tempDir(scope)}/none.sock`,
    });
    const images = createImages(
      service,
      new Runtime(scope, realEnv, service.config),
      NO_OBJECTS,
    ).puller;
    for (const [policy, reason] of [
      ['Always', 'ErrImagePull'],
      ['Always', 'ErrImagePull'],
      ['Never', 'ImageInspectError'],
    ]) {
      await expect(
        images.ensure(scope, scope, request(BUSYBOX_IMAGE, policy)),
      ).rejects.toMatchObject({ reason, retryAfterMs: 1000 });
    }
  });

  test('the clean-up removes only old, unused images, from a full disk or past their maximum age', async () => {
    await using scope = testScope();
    const { containerd, service, runtime } = await node(scope);
    const named = (name) => ({ name: `localhost/${name}:1`, files: { [name]: name } });
    await containerd.importImage(...['unused', 'held', 'pinned', 'wanted'].map(named));
    const usage = new ImageUsage();
    const run = scope.child('run');
    await new Puller(service, runtime, NO_OBJECTS, usage).ensure(
      run,
      run,
      request('localhost/held:1'),
    );
    await startContainer(scope, runtime, { command: 'true' });
    // This containerd may be too old to pin an image.
    const pinning = {
      call: (...args) => runtime.call(...args),
      image: async (...args) => {
        const reply = await runtime.image(...args);
        for (const image of reply.images ?? [])
          image.pinned = image.repoTags.includes('localhost/pinned:1');
        return reply;
      },
    };
    const config = {
      ...service.config,
      imageGCHighThresholdPercent: 99,
      imageGCLowThresholdPercent: 0,
      imageMinimumGCAgeMs: 0,
    };
    let wanted = ['localhost/wanted:1', 'Not An Image'];
    const cleanUp = new ImageCleanUp({ ...service, config }, pinning, usage, () => wanted);
    const leftAfter = async (settings) => {
      Object.assign(config, settings);
      await cleanUp.run(scope);
      return (await runtime.image('listImages', {})).images
        .flatMap(({ repoTags }) => repoTags)
        .sort();
    };
    const kept = [BUSYBOX_IMAGE, PAUSE_IMAGE, 'localhost/pinned:1', 'localhost/wanted:1'];

    expect(await leftAfter({})).toHaveLength(6);
    expect(cleanUp.problems).toEqual([]);
    expect(
      await leftAfter({ imageGCHighThresholdPercent: 0, imageMinimumGCAgeMs: 600_000 }),
    ).toHaveLength(6);
    const roomy = { imageGCHighThresholdPercent: 99, imageMinimumGCAgeMs: 0 };
    expect(await leftAfter({ ...roomy, imageMaximumGCAgeMs: 600_000 })).toHaveLength(6);
    expect(await leftAfter({ imageMaximumGCAgeMs: 1 })).toEqual(
      [...kept, 'localhost/held:1'].sort(),
    );
    const full = { imageGCHighThresholdPercent: 0, imageMaximumGCAgeMs: 0 };
    expect(await leftAfter(full)).toHaveLength(5);
    await run.close();
    expect(await leftAfter({})).toEqual(kept);
    expect(cleanUp.problems).toEqual([expect.stringContaining('no more images can be removed')]);

    // As containerd 2 is, with a sandbox image that was imported: it neither names nor pins it.
    pinning.call = (method, ...args) =>
      method === 'status'
        ? Promise.resolve({ info: { config: '{}' } })
        : runtime.call(method, ...args);
    pinning.image = (...args) => runtime.image(...args);
    wanted = undefined;
    expect(await leftAfter({})).toEqual(kept);
    wanted = [];
    expect(await leftAfter({})).toEqual([BUSYBOX_IMAGE, PAUSE_IMAGE]);
  });
});
