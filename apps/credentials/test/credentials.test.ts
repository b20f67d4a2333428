import { copyFileSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type BusNotice, connectBus, defineRequest } from '@caulk/bus';
import {
  busClients,
  busNamespace,
  drain,
  podsSnapshot,
  podStarted,
  readObject,
  SERVICES,
  terminate,
} from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import {
  busAddressFile,
  claimStateDir,
  completeConfig,
  createLog,
  joinBus,
  startService,
} from '@caulk/service';
import { describeWith, freePort, program, spawnOwned, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { makeCredentials } from '../src/index.js';

const log = createLog('test', { logLevel: 'silent' });
const anything = { parse: (value: unknown) => value };
const pod = { uid: 'u', name: 'web', namespace: 'default' };

function nodeIn(scope: Scope, port = 4222) {
  const rootDir = tempDir(scope);
  const config = completeConfig({ rootDir, nodeName: 'node.example', logLevel: 'silent' });
  const make = (nats = `nats://127.0.0.1:${port}`) =>
    makeCredentials(scope, { ...config, nats }, log);
  const urlOf = async (service?: string) =>
    (await busAddressFile(realEnv, rootDir, service).read())!.url;
  return { rootDir, config, make, urlOf };
}

async function startNode(scope: Scope) {
  const port = await freePort();
  const node = nodeIn(scope, port);
  await node.make();
  const state = join(node.rootDir, 'caulk/nats');
  const flags = ['-c', `${state}/nats.conf`, '-js', '-sd', state, '-a', '127.0.0.1'];
  const broker = spawnOwned(scope, program('nats-server'), [...flags, '-p', `${port}`]);
  await broker.waitForOutput('Server is ready');
  const refusals: string[] = [];
  const onNotice = ({ kind, message }: BusNotice) => void refusals.push(`${kind}: ${message}`);
  const namespace = busNamespace(node.config.nodeName);
  const connect = async (name: string) =>
    name === 'cli'
      ? connectBus(scope, { url: await node.urlOf(), name, namespace, onNotice })
      : joinBus(scope, realEnv, name, node.config, log, onNotice);
  return { ...node, broker, refusals, connect };
}

test('each user has its own password, made once, that only the owner can read', async () => {
  await using scope = testScope();
  const { rootDir, make, urlOf } = nodeIn(scope);
  mkdirSync(join(rootDir, 'caulk/pod-killer'), { recursive: true, mode: 0o755 });
  const passwords = () =>
    Promise.all([undefined, ...SERVICES].map(async (each) => new URL(await urlOf(each)).password));
  await make();
  const first = await passwords();
  await make('nats://127.0.0.1:5000');

  expect(new Set(first).size).toBe(SERVICES.length + 1);
  expect(await passwords()).toEqual(first);
  expect(await urlOf('pod-killer')).toMatch(/^nats:\/\/pod-killer:[0-9a-f]{64}@127.0.0.1:5000$/);
  for (const path of ['', 'bus.json', 'pod-killer', 'pod-killer/bus.json', 'nats/nats.conf']) {
    expect(statSync(join(rootDir, 'caulk', path)).mode & 0o077, path).toBe(0);
  }
});

test('version 1 of the passwords is kept and added to, and a damaged file is replaced', async () => {
  await using scope = testScope();
  const { rootDir, make, urlOf } = nodeIn(scope);
  const file = join(rootDir, 'caulk/credentials/passwords.json');
  mkdirSync(join(rootDir, 'caulk/credentials'), { recursive: true });
  copyFileSync(join(import.meta.dirname, 'fixtures/passwords-v1.json'), file);
  await make();
  expect(await urlOf('pod-runner')).toContain('ab'.repeat(32));
  expect(await urlOf('pod-killer')).toMatch(/:[0-9a-f]{64}@/);

  writeFileSync(file, '{');
  await make();
  const { password } = new URL(await urlOf('pod-runner'));
  expect(password).not.toBe('ab'.repeat(32));
  expect(readFileSync(join(rootDir, 'caulk/nats/nats.conf'), 'utf8')).toContain(password);
});

test('it refuses a running agent, and a broker that is not named', async () => {
  await using scope = testScope();
  const { rootDir, make } = nodeIn(scope);
  await expect(make('')).rejects.toThrow('nats://HOST:PORT');
  await claimStateDir(scope, realEnv, rootDir, 'agent');
  await expect(make()).rejects.toThrow('another Caulk agent is running');
  expect(await busAddressFile(realEnv, rootDir).read()).toBeUndefined();
});

describeWith(['nats-server'], 'a broker with these users', () => {
  test('lets every client do all that it is listed for', async () => {
    await using scope = testScope();
    const { connect, refusals } = await startNode(scope);
    const buses = {};
    for (const { name } of busClients()) buses[name] = await connect(name);

    for (const client of busClients()) {
      for (const used of client.uses) {
        await using use = scope.child('use');
        const [owner, user] = [buses[used.owner], buses[client.name]];
        const open = { ...used, request: anything, reply: anything, state: anything };
        if (used.owner === 'agent') {
          // Only `caulk up` answers, so here the broker must say at once that nobody does.
          await expect(user.request(open, null)).rejects.toThrow('agent is not running');
          continue;
        }
        let state = 'first';
        let heard: unknown;
        if ('request' in used) {
          owner.handle(use, open, () => 'last');
          await owner.flush();
          heard = await user.request(open, null);
        } else if ('state' in used) {
          const shared = owner.share(use, open, () => state);
          await owner.flush();
          await user.follow(use, open, (now) => (heard = now)).refresh();
          state = 'last';
          shared.changed();
        } else {
          user.subscribe(use, { ...used, payload: anything }, (payload) => (heard = payload));
          await user.flush();
          owner.publish(used, 'last');
        }
        await expect.poll(() => heard, { interval: 1, message: used.name }).toBe('last');
      }
    }
    expect(await buses['cli'].history()).toContainEqual(
      expect.objectContaining({ name: podStarted.name }),
    );
    expect(refusals).toEqual([]);
  });

  test("keeps a service from others' subjects, and names the subject", async () => {
    await using scope = testScope();
    const { connect, refusals } = await startNode(scope);
    const [runner, watcher] = [await connect('pod-runner'), await connect('plugin-watcher')];
    let drained = false;
    runner.handle(scope, drain, () => ({ deadline: Number((drained = true)) }));
    await runner.flush();

    watcher.publish(podStarted, { run: 1, pod });
    watcher.handle(scope, terminate, () => ({ done: true, waitingFor: [] }));
    const brief = { timeoutMs: 300 };
    await expect(watcher.request(drain, {}, brief)).rejects.toThrow();
    await expect(watcher.request(readObject, null as never, brief)).rejects.toThrow();
    await expect(watcher.fetch(podsSnapshot, brief)).rejects.toThrow();

    await expect
      .poll(() =>
        refusals.map((each) => /^denied: .* (\w+) on .*?example\.(\S+)/.exec(each)?.slice(1)),
      )
      .toEqual([
        ['publish', 'event.pod-runner.pod-started.v1'],
        ['subscription', 'request.pod-killer.terminate.v1'],
        ['publish', 'request.pod-runner.drain.v1'],
        ['publish', `request.cluster-link.${readObject.name}.v1`],
        ['publish', 'snapshot.pod-runner.pods.v2'],
      ]);
    expect(drained).toBe(false);
    expect(await (await connect('cli')).history()).toEqual([]);
  });

  test('refuses a wrong password, and both sides name the cause', async () => {
    await using scope = testScope();
    const { config, broker, urlOf } = await startNode(scope);
    const nats = (await urlOf('pod-killer')).replace('pod-killer', 'pod-runner');
    await expect(
      startService(scope, 'pod-runner', { ...config, nats }, realEnv, () => 0),
    ).rejects.toThrow(/the broker at 127.0.0.1:\d+ refused the credentials/);
    await broker.waitForOutput('authentication error - User "pod-runner"');
  });

  test('a service counts and drops a bad message, and accepts a newer one', async () => {
    await using scope = testScope();
    const { config, connect } = await startNode(scope);
    const heard: unknown[] = [];
    const metrics = await startService(scope, 'pod-runner', config, realEnv, (service) => {
      service.bus.handle(service.scope, drain, (request) => ({ deadline: heard.push(request) }));
      return service.metrics;
    });
    const cli = await connect('cli');
    const unchecked = defineRequest({ ...drain, request: anything });

    await expect(cli.request(unchecked, { timeoutMs: 'soon' })).rejects.toThrow('its schema');
    await cli.request(unchecked, { timeoutMs: 5, addedLater: true });

    expect(heard).toEqual([{ timeoutMs: 5 }]);
    expect(await metrics.metrics()).toMatch(/caulk_faults_total\{.*kind="bus-invalid"\} 1$/m);
  });
});
