import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { drain, terminate, terminationsSnapshot } from '@caulk/contracts';
import { ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, exec, note, POLITE, sharedNode, stubborn, uptime } from './node.js';

const leavesAfter = (name, seconds) =>
  `trap '${note(`${name}-term`)}; sleep ${seconds}; ${note(`${name}-exit`)}; exit 0' TERM; ${note(`${name}-up`)}; sleep 9999 & wait`;

describeWith(['containerd', 'nats-server'], 'stopping pods', () => {
  const node = sharedNode();
  const stopping = async (name) => (await node.views(name))[0]?.stopping;
  /** The deadline of a pod's stop, on the journal's clock. */
  const deadlineOf = async (name) => {
    await expect.poll(() => node.events(name, 'pod-stopping')).not.toEqual([]);
    const [{ deadline }] = await node.events(name, 'pod-stopping');
    return uptime() + (Date.parse(deadline) - Date.now()) / 1000;
  };

  test('a hook and the signal share one deadline, and a hanging hook gets 2 s more', async () => {
    await using scope = testScope();
    const exits = node.recordExits(scope);
    const withHook = (name, hook) => ({
      terminationGracePeriodSeconds: 9,
      containers: [container('main', stubborn(name), { lifecycle: { preStop: exec(hook) } })],
    });
    node.write('slow', withHook('slow', `sleep 4; ${note('slow-hooked')}`));
    node.write('hung', withHook('hung', 'sleep 9999'));
    await node.ready('slow', 'hung');
    const [slow, hung] = [await node.containerId('slow'), await node.containerId('hung')];
    node.remove('slow');
    node.remove('hung');
    await expect
      .poll(() => stopping('hung'))
      .toMatchObject({ waitingFor: ['container main to finish its preStop hook'] });
    const [slowDue, hungDue] = [await deadlineOf('slow'), await deadlineOf('hung')];
    await node.gone('slow', 'hung');

    expect(node.notes('slow')).toEqual(['slow-up', 'slow-hooked', 'slow-term']);
    // A hook that was added to the grace period would make it 4 s late.
    expect(exits.get(slow) - slowDue).toSatisfy((late) => late > -0.1 && late < 3.5);
    expect(node.times('hung-term')[0] - hungDue).toBeGreaterThan(-0.1);
    expect(exits.get(hung) - hungDue).toSatisfy((late) => late > 1.9 && late < 5.5);
    expect(await node.events('hung', 'pre-stop-failed')).toHaveLength(1);
    expect(await node.events('slow', 'container-killed')).toHaveLength(1);
  });

  test('sidecars stop last, in reverse order, and an HTTP hook reaches its pod', async () => {
    const sidecar = (name) =>
      container(name, leavesAfter(`order-${name}`, 0.3), { restartPolicy: 'Always' });
    const server = `httpd -f -v -v -p 8080 -h /tmp 2>> /shared/http.log & ${leavesAfter('order-app', 0.5)}`;
    node.write('order', {
      initContainers: [sidecar('first'), sidecar('second')],
      containers: [
        container('main', server, {
          ports: [{ name: 'web', containerPort: 8080 }],
          readinessProbe: { tcpSocket: { port: 'web' }, periodSeconds: 1 },
          lifecycle: { preStop: { httpGet: { path: '/goodbye', port: 'web' } } },
        }),
      ],
    });
    await node.ready('order');
    node.remove('order');
    await node.gone('order');
    expect(node.notes('order').slice(3)).toEqual(
      ['app', 'second', 'first'].flatMap((name) => [`order-${name}-term`, `order-${name}-exit`]),
    );
    expect(readFileSync(join(node.shared, 'http.log'), 'utf8')).toContain('/goodbye');
    expect(await node.events('order', 'pre-stop-failed')).toEqual([]);
  });

  test('a sleep hook ends with its container', async () => {
    node.write('sleeper', {
      terminationGracePeriodSeconds: 600,
      containers: [
        container('main', POLITE, { lifecycle: { preStop: { sleep: { seconds: 500 } } } }),
      ],
    });
    await node.ready('sleeper');
    node.remove('sleeper');
    await expect
      .poll(async () => (await stopping('sleeper'))?.waitingFor)
      .toEqual(['container main to finish its preStop hook']);
    const { stdout } = await node.agent.caulk('describe', 'sleeper');
    expect(stdout).toMatch(
      /Stopping: +Removed, (9|10)m left\nWaits for: +container main to finish its preStop hook/,
    );
    await node.runtime.call('stopContainer', {
      containerId: await node.containerId('sleeper'),
      timeout: 0n,
    });
    await node.gone('sleeper');
  });

  test('a shorter second request cuts a hook and a stop call short, and a longer one is ignored', async () => {
    node.write('hurry', {
      terminationGracePeriodSeconds: Number.MAX_SAFE_INTEGER,
      containers: [
        container('main', stubborn('hurry')),
        container('hooked', POLITE, { lifecycle: { preStop: exec('sleep 9999') } }),
      ],
    });
    await node.ready('hurry');
    node.remove('hurry');
    await expect.poll(() => node.times('hurry-term')).toHaveLength(1);
    const held = async () =>
      (await node.fetch(terminationsSnapshot)).terminations.find(
        ({ pod }) => pod.name === 'hurry-node',
      );
    const first = await held();
    const again = async (deadline) =>
      (await node.bus()).request(terminate, {
        ...first,
        deadline,
        graceSeconds: 9999,
        afterHookMs: 2000,
        containers: [],
      });
    await again(first.deadline + 60_000);
    expect((await held()).deadline).toBe(first.deadline);
    await again(Date.now() + 500);
    await node.gone('hurry');
  });

  test('an edit, and a manifest restored during its stop, start anew only after the old run', async () => {
    const version = (name) => ({ containers: [container('main', leavesAfter(name, 1.5))] });
    for (const [name, metadata] of [
      ['edit', {}],
      ['fixed', { uid: '0123456789abcdef0123456789abcdef' }],
    ]) {
      node.write(name, version(`${name}-a`), metadata);
      await expect.poll(() => node.notes(name)).toHaveLength(1);
      node.write(name, version(`${name}-b`), metadata);
      await expect
        .poll(() => node.notes(name))
        .toEqual(['a-up', 'a-term', 'a-exit', 'b-up'].map((what) => `${name}-${what}`));
    }
    node.remove('fixed');

    const before = await node.view('edit');
    node.remove('edit');
    await expect.poll(() => node.times('edit-b-term')).toHaveLength(1);
    node.write('edit', version('edit-b'));
    await expect
      .poll(() => node.notes('edit-b'))
      .toEqual(['edit-b-up', 'edit-b-term', 'edit-b-exit', 'edit-b-up']);
    const after = await node.view('edit');
    expect(after.pod.metadata.uid).toBe(before.pod.metadata.uid);
    expect(after.run).toBeGreaterThan(before.run);
    node.remove('edit');
  });

  test('deletion cancels a pull and a postStart hook', async () => {
    await using scope = testScope();
    let pulls = 0;
    const silentRegistry = ownServer(
      scope,
      createServer(() => pulls++),
    );
    await once(silentRegistry.listen(0, '127.0.0.1'), 'listening');
    const registry = `127.0.0.1:${silentRegistry.address().port}`;
    node.containerd.trustRegistry(registry);
    node.write('starting', {
      containers: [
        container('main', POLITE, {
          lifecycle: { postStart: exec(`${note('starting')}; sleep 9999`) },
        }),
      ],
    });
    node.write('pulling', {
      containers: [container('main', POLITE, { image: `${registry}/never:1` })],
    });
    await expect.poll(() => pulls).toBeGreaterThan(0);
    await expect.poll(() => node.times('starting')).toHaveLength(1);
    expect((await node.status('starting')).containerStatuses[0].state).toEqual({
      waiting: { reason: 'ContainerCreating' },
    });
    node.remove('pulling');
    node.remove('starting');
    await expect
      .poll(async () => [...(await node.views('pulling')), ...(await node.views('starting'))])
      .toEqual([]);
  });

  test('a drain goes by priority, with the system classes resolved, and can be cancelled', async () => {
    const pod = (name, more) => ({
      containers: [container('main', leavesAfter(`drain-${name}`, 0.3))],
      ...more,
    });
    node.write('node', pod('node', { priorityClassName: 'system-node-critical' }));
    node.write('cluster', pod('cluster', { priorityClassName: 'system-cluster-critical' }));
    node.write('plain', {
      terminationGracePeriodSeconds: 600,
      containers: [container('main', stubborn('drain-plain'))],
    });
    await expect.poll(() => node.notes('drain'), { timeout: 30_000 }).toHaveLength(3);

    const drained = await node.agent.caulk('drain', '--timeout', '23s', '--critical', '18s');
    expect(drained).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('All pods have stopped'),
    });
    expect(node.notes('drain').slice(3)).toEqual(
      ['plain-term', 'cluster-term', 'cluster-exit', 'node-term', 'node-exit'].map(
        (what) => `drain-${what}`,
      ),
    );
    expect(await node.status('node')).toMatchObject({
      phase: 'Failed',
      reason: 'Terminated',
      conditions: expect.arrayContaining([
        expect.objectContaining({ type: 'DisruptionTarget', status: 'True' }),
      ]),
    });
    node.remove('plain');
    node.write('late');
    await expect.poll(async () => (await node.view('late'))?.waiting.reason).toBe('NodeShutdown');
    await node.gone('plain');

    await node.agent.caulk('drain', '--cancel');
    await node.ready('late', 'node', 'cluster');
  });

  test('a drain goes on after a crash of the agent', async () => {
    node.write('first', {
      terminationGracePeriodSeconds: 5,
      containers: [container('main', stubborn('first'))],
    });
    node.write('last', { priorityClassName: 'system-node-critical' });
    await node.ready('first', 'last');
    await node.up('first');
    await (await node.bus()).request(drain, { timeoutMs: 60_000 });
    await expect.poll(() => node.times('first-term')).toHaveLength(1);
    await node.agent.kill();
    await node.agent.start();
    await expect
      .poll(() => node.status('last'), { timeout: 40_000 })
      .toMatchObject({ reason: 'Terminated' });
    expect(node.times('first-up')).toHaveLength(1);
  });
});
