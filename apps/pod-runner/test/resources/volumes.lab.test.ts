import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { readFile, realpath } from 'node:fs/promises';
import { join } from 'node:path';
import { connectBus } from '@caulk/bus';
import {
  busNamespace,
  objectVersionsSnapshot,
  podWarning,
  readObject,
  serviceAccountToken,
  serviceVariables,
} from '@caulk/contracts';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { readScheduledPod } from '@caulk/pod-spec';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { completeConfig, startService } from '@caulk/service';
import { describeWith, rounds, runOk, startNats, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { configureContainer, resourcesOf, runOf, IMAGE, podWith } from './support.js';

/**
 * Real resources and broker. In cluster-link's place is one that can fail, and whose tokens are
 * short-lived: an API server's last ten minutes at least. e2e/workloads has the real one.
 */
async function setUp(scope) {
  const { url } = await startNats(scope);
  const rootDir = tempDir(scope);
  const config = completeConfig({
    rootDir,
    nats: url,
    nodeName: 'node',
    nodeIp: ['192.0.2.7'],
    kubeconfig: join(rootDir, 'unread'),
    podLogsDir: join(rootDir, 'logs'),
    cgroupsPerQos: false,
    clusterDns: ['10.96.0.10'],
    resolvConf: '',
    logLevel: 'silent',
  });
  const bus = await connectBus(scope, {
    url,
    name: 'cluster-link',
    namespace: busNamespace('node'),
  });
  const objects = new Map();
  const link = { down: false, reads: 0, tokens: 0, refusals: 0, warnings: [] };
  const answer = (reply) => {
    if (!link.down) return reply();
    link.refusals++;
    throw new Error('the API server is away');
  };
  const versions = bus.share(scope, objectVersionsSnapshot, () => ({
    objects: [...objects].map(([name, { version }]) => ({
      kind: 'Secret',
      namespace: 'default',
      name,
      version,
    })),
  }));
  bus.handle(scope, readObject, ({ name }) =>
    answer(() => (link.reads++, { object: objects.get(name) })),
  );
  bus.handle(scope, serviceAccountToken, () =>
    answer(() => ({
      token: `token ${++link.tokens}`,
      renewAt: Date.now() + 1_000,
      expiresAt: Date.now() + 60_000,
    })),
  );
  bus.handle(scope, serviceVariables, () =>
    answer(() => ({ variables: [{ name: 'DB_PORT', value: '1' }] })),
  );
  bus.subscribe(scope, podWarning, (warning) => link.warnings.push(warning));
  await bus.flush();
  let version = 0;
  const put = (name, values) => {
    const base64 = Object.fromEntries(
      Object.entries(values).map(([key, value]) => [key, btoa(value)]),
    );
    objects.set(name, { version: String(++version), text: {}, base64 });
    versions.changed();
  };
  const { resources, service } = await startService(
    scope,
    'pod-runner',
    config,
    realEnv,
    (service) => ({
      service,
      resources: resourcesOf(service, new Runtime(service.scope, realEnv, config)),
    }),
  );
  const keep = (owner, pod) => {
    const running = owner.child('running');
    resources.maintain(running, runOf(pod));
    return running;
  };
  const directory = (plugin, name) =>
    join(rootDir, 'pods', 'uid', 'volumes', `kubernetes.io~${plugin}`, name);
  const prepare = (pod) => resources.prepare(scope, runOf(pod));
  return { resources, service, link, put, keep, directory, prepare };
}

function scheduledPod(...volumes) {
  const volumeMounts = volumes.map(({ name }) => ({ name, mountPath: `/${name}` }));
  return readScheduledPod({
    metadata: { name: 'web', namespace: 'default', uid: 'uid' },
    spec: { volumes, containers: [{ name: 'main', image: IMAGE.ref, volumeMounts }] },
  }).pod;
}

const secret = (name, more = {}) => ({ name, secret: { secretName: name, ...more } });

describeWith(['namespaces', 'nats-server'], 'volumes from the API server', () => {
  test('a token is renewed when it is due, and the old one stays while that fails', async () => {
    await using scope = testScope();
    const { link, keep, directory, prepare } = await setUp(scope);
    const pod = scheduledPod({
      name: 'api',
      projected: { sources: [{ serviceAccountToken: { path: 'token' } }] },
    });
    const number = () =>
      Number(readFileSync(join(directory('projected', 'api'), 'token'), 'utf8').split(' ')[1]);
    await prepare(pod);
    keep(scope, pod);
    await expect.poll(number).toBeGreaterThan(2);
    link.down = true;
    await expect.poll(() => link.refusals).toBeGreaterThan(0);
    expect(number()).toBe(link.tokens);
    const kept = number();
    link.down = false;
    await expect.poll(number).toBeGreaterThan(kept);
  });

  test('a reader sees one version or the next, and only a change causes a read', async () => {
    await using scope = testScope();
    const { resources, service, link, put, keep, directory, prepare } = await setUp(scope);
    const pod = scheduledPod(secret('pair'));
    const volume = directory('secret', 'pair');
    const read = (name) => readFileSync(join(volume, name), 'utf8');
    put('pair', { left: '0', right: '0' });
    await prepare(pod);
    const leaks = checkLeaks(service.scope);
    const keeper = keep(service.scope, pod);
    const seen = new Set();
    const reader = scope.task('reader', '', async (task) => {
      while (!task.aborted) {
        const version = await realpath(join(volume, '..data')).catch(() => volume);
        const pair = ['left', 'right'].map((name) => readFile(join(version, name), 'utf8'));
        // A version is deleted once it has been replaced.
        await Promise.all(pair).then(
          (values) => seen.add(values.join()),
          () => undefined,
        );
      }
    });
    for (let round = 1; round <= rounds(200); round++) {
      put('pair', { left: `${round}`, right: `${round}`, [`only-${round}`]: '' });
      await expect.poll(() => seen.has(`${round},${round}`)).toBe(true);
    }
    await reader.close();
    expect([...seen].filter((pair) => !/^(\d+),\1$/.test(pair))).toEqual([]);
    await expect
      .poll(() => readdirSync(volume).sort())
      .toEqual([
        readlinkSync(join(volume, '..data')),
        '..data',
        'left',
        `only-${rounds(200)}`,
        'right',
      ]);

    const { reads } = link;
    put('another', { key: '' });
    await scope.sleep(200);
    put('pair', { left: 'last' });
    await expect.poll(() => read('left')).toBe('last');
    expect(link.reads).toBe(reads + 1);
    await keeper.close();
    await leaks.verify();
    await resources.release(scope, 'uid', 'nothing');
  });

  test('no answer is not taken for a missing optional Secret, and a lost key is reported', async () => {
    await using scope = testScope();
    const { link, put, keep, directory, prepare } = await setUp(scope);
    const pod = scheduledPod(
      secret('maybe', { optional: true }),
      secret('must', { items: [{ key: 'key', path: 'key' }] }),
    );
    const read = (name) => readFileSync(join(directory('secret', name), 'key'), 'utf8');
    link.down = true;
    await expect(prepare(pod)).rejects.toMatchObject({ reason: 'FailedMount' });
    link.down = false;
    for (const name of ['maybe', 'must']) put(name, { key: 'old' });
    await prepare(pod);

    Object.assign(link, { down: true, refusals: 0 });
    await prepare(pod);
    keep(scope, pod);
    await expect.poll(() => link.refusals).toBeGreaterThanOrEqual(4);
    expect([read('maybe'), read('must')]).toEqual(['old', 'old']);

    put('must', { other: '' });
    put('maybe', { key: 'new' });
    link.down = false;
    await expect
      .poll(() => link.warnings)
      .toMatchObject([
        { reason: 'FailedMount', message: expect.stringContaining('has no key "key"') },
      ]);
    expect([read('maybe'), read('must')]).toEqual(['new', 'old']);
  });

  test('a Secret is not written where a reboot has taken its tmpfs away', async () => {
    await using scope = testScope();
    const { put, keep, directory, prepare } = await setUp(scope);
    const pod = scheduledPod(secret('lost'), secret('kept'));
    for (const name of ['lost', 'kept']) put(name, { key: 'old' });
    await prepare(pod);
    await runOk(scope, 'umount', [directory('secret', 'lost')]);
    for (const name of ['lost', 'kept']) put(name, { key: 'new' });
    keep(scope, pod);
    await expect
      .poll(() => readFileSync(join(directory('secret', 'kept'), 'key'), 'utf8'))
      .toBe('new');
    expect(readdirSync(directory('secret', 'lost'))).toEqual([]);
  });

  test('a scheduled pod waits for the Services, and a static pod does not', async () => {
    await using scope = testScope();
    const { resources, link, prepare } = await setUp(scope);
    const variablesOf = async (pod) => {
      await prepare(pod);
      return (await configureContainer(scope, resources, pod)).envs;
    };
    expect(await variablesOf(scheduledPod())).toEqual([{ key: 'DB_PORT', value: '1' }]);
    link.down = true;
    await expect(variablesOf(scheduledPod())).rejects.toMatchObject({
      reason: 'CreateContainerConfigError',
    });
    expect(await variablesOf(podWith())).toEqual([]);
    await expect.poll(() => link.refusals).toBe(2);
  });
});
