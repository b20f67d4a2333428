import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describeWith, EXTRA_RUNTIME_HANDLER, NODE_IP } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, exec, note, POLITE, sharedNode, stubborn } from './node.js';

const EVERY_SECOND = { periodSeconds: 1, timeoutSeconds: 10 };

describeWith(['containerd', 'nats-server'], 'running pods', () => {
  const node = sharedNode();
  const main = async (name) => (await node.status(name))?.containerStatuses[0];
  const waiting = async (name) => (await node.view(name))?.waiting;
  const flag = (name) => writeFileSync(join(node.shared, name), '');

  test('init containers run in turn, and a sidecar gates the next and ends with the job', async () => {
    node.write('job', {
      restartPolicy: 'Never',
      initContainers: [
        container('one', note('job-one')),
        container(
          'side',
          `trap '${note('job-side-term')}; exit 9' TERM; ${note('job-side')}; sleep 9999 & wait`,
          {
            restartPolicy: 'Always',
            startupProbe: {
              ...exec(`${note('probed')}; test -e /shared/go`),
              ...EVERY_SECOND,
              failureThreshold: 99,
            },
          },
        ),
        container('two', note('job-two')),
      ],
      containers: [container('main', `${note('job-main')}; echo -n bye > /dev/termination-log`)],
    });
    await expect.poll(() => node.times('probed').length, { timeout: 30_000 }).toBeGreaterThan(1);
    expect(node.notes('job')).toEqual(['job-one', 'job-side']);
    expect(await node.status('job')).toMatchObject({
      phase: 'Pending',
      conditions: expect.arrayContaining([
        expect.objectContaining({
          type: 'Initialized',
          message: 'containers with incomplete status: [side two]',
        }),
      ]),
    });

    flag('go');
    await expect.poll(async () => (await node.status('job')).phase).toBe('Succeeded');
    expect(node.notes('job')).toEqual([
      'job-one',
      'job-side',
      'job-two',
      'job-main',
      'job-side-term',
    ]);
    expect((await main('job')).state.terminated).toMatchObject({
      exitCode: 0,
      reason: 'Completed',
      message: 'bye',
    });
    expect(await node.events('job', 'pod-terminated')).toMatchObject([
      { reason: 'Completed', phase: 'Succeeded' },
    ]);
  });

  test('restart policies, backoff and the clean-up of dead containers', async () => {
    node.write('crash', { containers: [container('main', `${note('crash')}; exit 3`)] });
    node.write('retry', {
      restartPolicy: 'OnFailure',
      containers: [container('main', 'test -e /shared/tried || { touch /shared/tried; exit 1; }')],
    });
    node.write('bad-init', {
      restartPolicy: 'Never',
      initContainers: [container('init', 'exit 4')],
    });
    node.write('no-program', {
      restartPolicy: 'Never',
      containers: [container('main', '', { command: ['/no/such/program'] })],
    });
    node.write('overdue', { activeDeadlineSeconds: 1, terminationGracePeriodSeconds: 1 });

    await expect
      .poll(() => main('crash'), { timeout: 40_000 })
      .toMatchObject({
        restartCount: 1,
        state: {
          waiting: { reason: 'CrashLoopBackOff', message: expect.stringContaining('back-off 10s') },
        },
        lastState: { terminated: { exitCode: 3, reason: 'Error' } },
      });
    await expect
      .poll(async () => (await node.containers('crash')).map(({ metadata }) => metadata.attempt))
      .toEqual([1]);
    await expect
      .poll(() => node.status('retry'))
      .toMatchObject({ phase: 'Succeeded', containerStatuses: [{ restartCount: 1 }] });
    await expect
      .poll(() => node.status('bad-init'))
      .toMatchObject({
        phase: 'Failed',
        containerStatuses: [{ state: { waiting: { reason: 'PodInitializing' } } }],
      });
    await expect
      .poll(() => node.status('no-program'))
      .toMatchObject({
        phase: 'Failed',
        containerStatuses: [{ state: { terminated: { exitCode: 128, reason: 'StartError' } } }],
      });
    await expect
      .poll(() => node.status('overdue'))
      .toMatchObject({ phase: 'Failed', reason: 'DeadlineExceeded' });
    node.remove('crash');
  });

  test('readiness follows HTTP and TCP probes of a named port', async () => {
    const server = `httpd -p 8080 -h /shared; ${POLITE}`;
    node.write('web', {
      containers: [
        container('main', server, {
          ports: [{ name: 'web', containerPort: 8080 }],
          startupProbe: { tcpSocket: { port: 'web' }, ...EVERY_SECOND, failureThreshold: 99 },
          readinessProbe: {
            httpGet: { path: '/up', port: 'web' },
            ...EVERY_SECOND,
            failureThreshold: 1,
          },
        }),
      ],
    });
    await expect
      .poll(() => node.events('web', 'container-unhealthy'))
      .toMatchObject([{ check: 'readiness', message: expect.stringContaining('404') }]);
    expect(await main('web')).toMatchObject({ started: true, ready: false });
    flag('up');
    await node.ready('web');
    rmSync(join(node.shared, 'up'));
    await expect.poll(() => node.isReady('web')).toBe(false);
    expect((await main('web')).restartCount).toBe(0);
    node.remove('web');
  });

  test("a failed liveness probe stops one container, with its hook and the probe's grace", async () => {
    node.write('sick', {
      containers: [
        container('main', `rm -f /shared/sick; ${stubborn('sick')}`, {
          lifecycle: { preStop: exec(note('sick-hook')) },
          livenessProbe: {
            ...exec('! test -e /shared/sick'),
            ...EVERY_SECOND,
            failureThreshold: 1,
            terminationGracePeriodSeconds: 3,
          },
        }),
        container('other'),
      ],
      terminationGracePeriodSeconds: 300,
    });
    await node.ready('sick');
    const other = await node.containerId('sick', 'other');
    flag('sick');
    await expect
      .poll(() => main('sick'))
      .toMatchObject({ restartCount: 1, lastState: { terminated: { exitCode: 137 } } });
    await expect
      .poll(() => node.notes('sick'))
      .toEqual(['sick-up', 'sick-hook', 'sick-term', 'sick-up']);
    expect(await node.containerId('sick', 'other')).toBe(other);
    node.remove('sick');
    await expect.poll(() => node.times('sick-term')).toHaveLength(2);
    await node.runtime.call('stopContainer', {
      containerId: await node.containerId('sick'),
      timeout: 0n,
    });
  });

  test('postStart holds the next container back, and its failure stops its own', async () => {
    const postStart = (script) => ({ lifecycle: { postStart: exec(script) } });
    node.write('hooked', {
      containers: [
        container('main', POLITE, postStart(`sleep 1; ${note('hooked-hook')}`)),
        container('next', `${note('hooked-next')}; ${POLITE}`),
      ],
    });
    node.write('bad-hook', {
      restartPolicy: 'Never',
      terminationGracePeriodSeconds: 1,
      containers: [container('main', 'sleep 9999', postStart('echo oh no; exit 1'))],
    });
    await expect.poll(() => node.notes('hooked')).toEqual(['hooked-hook', 'hooked-next']);
    await expect.poll(async () => (await node.status('bad-hook'))?.phase).toBe('Failed');
    expect(await node.events('bad-hook', 'container-unhealthy')).toMatchObject([
      { check: 'postStart', message: expect.stringContaining('oh no') },
    ]);
  });

  test('a dead sandbox is replaced, and the init containers run again', async () => {
    node.write('phoenix', { initContainers: [container('init', note('phoenix-init'))] });
    await node.ready('phoenix');
    const { sandboxId } = await node.view('phoenix');
    await node.containerd.ctr('tasks', 'kill', '--signal', 'KILL', sandboxId);
    await expect
      .poll(() => main('phoenix'), { timeout: 30_000 })
      .toMatchObject({ restartCount: 1, ready: true });
    expect(node.times('phoenix-init')).toHaveLength(2);
    expect((await node.view('phoenix')).sandboxId).not.toBe(sandboxId);
  });

  test('runtimeClassName is the handler, and an unknown one starts nothing', async () => {
    node.write('classy', { runtimeClassName: EXTRA_RUNTIME_HANDLER });
    node.write('classless', { runtimeClassName: 'no-such-class' });
    await node.ready('classy');
    expect(await node.sandboxes('classy')).toMatchObject([
      { runtimeHandler: EXTRA_RUNTIME_HANDLER },
    ]);
    await expect
      .poll(() => waiting('classless'))
      .toMatchObject({
        reason: 'FailedCreatePodSandBox',
        message: expect.stringContaining('no-such-class'),
      });
    expect(await node.containers('classless')).toEqual([]);
  });

  test('a pod that does not fit waits, says why, and starts when it can', async () => {
    const onPort = {
      hostNetwork: true,
      containers: [container('main', POLITE, { ports: [{ containerPort: 7070 }] })],
    };
    node.write('holder', onPort);
    await node.ready('holder');
    expect((await node.status('holder')).podIP).toBe(NODE_IP);
    node.write('rival', onPort);
    node.write('huge', {
      containers: [container('main', POLITE, { resources: { requests: { cpu: '9999' } } })],
    });
    await expect.poll(() => waiting('huge')).toMatchObject({ reason: 'OutOfcpu' });

    const { stdout } = await node.agent.caulk('pods');
    expect(stdout).toMatch(/holder-node +1\/1 +Running +0/);
    expect(stdout).toMatch(
      /rival-node +0\/1 +NodePorts .*7070\/TCP is held by pod default\/holder-node/,
    );
    expect((await node.agent.caulk('describe', 'huge')).stdout).toMatch(
      /Waiting: +it requests 9999000m of cpu/,
    );
    expect(await node.agent.caulk('describe', 'nobody')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('no pod is named nobody'),
    });

    node.remove('holder');
    await node.ready('rival');
  });
});
