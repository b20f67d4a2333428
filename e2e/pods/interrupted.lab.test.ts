import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startNats } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, exec, note, POLITE, sharedNode, startNode, stubborn, uptime } from './node.js';

const PATIENT = { timeout: 60_000, interval: 100 };
const GRACE_SECONDS = 4;

const toBeTold = (name) => ({
  terminationGracePeriodSeconds: GRACE_SECONDS,
  containers: [
    container('main', stubborn(name), { lifecycle: { preStop: exec(note(`${name}-hook`)) } }),
  ],
});

/** The pod of `toBeTold` got its hook and its signal once its agent was back, and then its time. */
async function expectGraceFrom(node, name, exits, id, backAt) {
  await node.gone(name);
  expect(node.notes(name)).toEqual(['up', 'hook', 'term'].map((what) => `${name}-${what}`));
  await expect.poll(() => exits.get(id)).toBeGreaterThan(backAt + GRACE_SECONDS - 0.1);
}

describeWith(
  ['containerd', 'nats-server', 'kubectl'],
  'a start or stop that is interrupted',
  () => {
    const node = sharedNode();
    const problems = async () =>
      JSON.parse((await node.agent.caulk('status', '-o', 'json')).stdout).problems;

    test.for(['agent', 'containerd'])(
      'a postStart hook that the death of %s cut off completes first',
      async (part) => {
        const name = `hook-${part}`;
        const hook = `${note(`${name}-began`)}; until [ -e /shared/${name} ]; do sleep 0.1; done; ${note(`${name}-done`)}`;
        node.write(name, {
          containers: [
            container('main', POLITE, { lifecycle: { postStart: exec(hook) } }),
            container('next', `${note(`${name}-next`)}; ${POLITE}`),
          ],
        });
        await expect.poll(() => node.notes(name), PATIENT).toEqual([`${name}-began`]);
        await node[part].kill();
        await node[part].start();
        await expect
          .poll(() => node.notes(name), PATIENT)
          .toEqual([`${name}-began`, `${name}-began`]);
        writeFileSync(join(node.shared, name), '');
        await node.ready(name);
        await expect.poll(() => node.notes(name)).toContain(`${name}-next`);
        expect(node.notes(name).slice(0, 3)).toEqual([
          `${name}-began`,
          `${name}-began`,
          `${name}-done`,
        ]);
        expect((await node.status(name)).containerStatuses).toMatchObject([
          { restartCount: 0 },
          { restartCount: 0 },
        ]);
        node.remove(name);
      },
    );

    test('the sidecar of an app that ignores SIGTERM gets its own, and 2 s', async () => {
      await using scope = testScope();
      const exits = node.recordExits(scope);
      node.write('served', {
        terminationGracePeriodSeconds: 2,
        initContainers: [container('sidecar', stubborn('sidecar'), { restartPolicy: 'Always' })],
        containers: [container('main', stubborn('served'))],
      });
      await node.up('served', 'sidecar');
      await node.ready('served');
      const id = await node.containerId('served', 'sidecar');
      const removedAt = uptime();
      node.remove('served');
      await node.gone('served');
      expect(node.times('sidecar-term')).toHaveLength(1);
      expect(node.times('sidecar-term')[0]).toBeGreaterThan(removedAt + 2);
      expect(exits.get(id)).toBeGreaterThan(removedAt + 4);
    });

    test('a pod removed while the runtime is away gets its whole stop, which shows as overdue', async () => {
      await using scope = testScope();
      node.write('untold', toBeTold('untold'));
      await node.ready('untold');
      await node.up('untold');
      const id = await node.containerId('untold');
      await node.containerd.stop();
      node.remove('untold');
      await expect.poll(async () => (await node.view('untold')).stopping, PATIENT).toBeDefined();
      await scope.sleep((await node.view('untold')).stopping.deadline + 3_500 - Date.now());
      expect(JSON.stringify(await problems())).toContain('untold-node is past its deadline');
      const backAt = uptime();
      await node.containerd.start();
      await expectGraceFrom(node, 'untold', node.recordExits(scope), id, backAt);
    });

    test('a drain and the start after it keep emptyDirs and logs, and only a removal ends them', async () => {
      const keeper = (name, restartPolicy, rest = POLITE) => ({
        restartPolicy,
        volumes: [{ name: 'data', emptyDir: {} }],
        containers: [
          container(
            'main',
            `echo life >>/data/lives; echo ${name} $(wc -l </data/lives); ${rest}`,
            {
              volumeMounts: [{ name: 'data', mountPath: '/data' }],
            },
          ),
        ],
      });
      const logsOf = async (name, ...flags) =>
        (await node.agent.kubectl('logs', `${name}-node`, ...flags)).stdout;
      node.write('always', keeper('always', 'Always'));
      node.write('never', keeper('never', 'Never'));
      node.write('done', keeper('done', 'Never', 'exit 0'));
      const expectLife = async (life) => {
        for (const name of ['always', 'never']) {
          await expect.poll(() => logsOf(name), PATIENT).toBe(`${name} ${life}\n`);
          if (life > 1) expect(await logsOf(name, '--previous')).toBe(`${name} ${life - 1}\n`);
        }
      };
      await expectLife(1);
      await expect.poll(async () => (await node.status('done')).phase, PATIENT).toBe('Succeeded');
      const uidOf = async (name) => (await node.view(name)).pod.metadata.uid;
      const [always, done] = [await uidOf('always'), await uidOf('done')];
      const lives = (uid) =>
        join(node.agent.rootDir, 'pods', uid, 'volumes/kubernetes.io~empty-dir/data/lives');

      // What caulk-drain.service and a reboot do.
      expect(await node.agent.caulk('drain')).toMatchObject({ code: 0 });
      await node.agent.stop();
      await node.containerd.stop();
      await node.containerd.start();
      await node.agent.start();
      await expectLife(2);
      expect(await node.agent.caulk('drain')).toMatchObject({ code: 0 });
      await node.agent.caulk('drain', '--cancel');
      await expectLife(3);
      await expect.poll(() => node.events('always', 'pod-started')).toHaveLength(3);
      await expect
        .poll(() => readdirSync(`/var/log/pods/default_always-node_${always}/main`), PATIENT)
        .toEqual(['1.log', '2.log']);
      expect(readFileSync(lives(done), 'utf8')).toBe('life\n');

      expect(await node.agent.caulk('drain')).toMatchObject({ code: 0 });
      node.write('always', keeper('edited', 'Always'));
      node.remove('never');
      node.remove('done');
      await node.gone('never', 'done');
      await node.agent.caulk('drain', '--cancel');
      await expect.poll(() => logsOf('always'), PATIENT).toBe('edited 1\n');
      await expect.poll(() => [always, done].map(lives).filter(existsSync)).toEqual([]);
    });
  },
);

describeWith(['containerd', 'nats-server'], 'on a node with faults', () => {
  test('a pod removed while the broker is away gets its whole stop', async () => {
    await using scope = testScope();
    const nats = await startNats(scope);
    const node = await startNode(scope, { args: ['--nats', nats.url] });
    const exits = node.recordExits(scope);
    node.write('unheard', toBeTold('unheard'));
    await node.ready('unheard');
    await node.up('unheard');
    const id = await node.containerId('unheard');
    await nats.stop();
    node.remove('unheard');
    await expect.poll(node.agent.logs, PATIENT).toContain('pod stopping');
    await scope.sleep(GRACE_SECONDS * 1000 + 500);
    const backAt = uptime();
    await nats.start();
    await expectGraceFrom(node, 'unheard', exits, id, backAt);
    await node.expectClean();
  });

  test('a sandbox has twice the time of other calls, and a stop that waits for one is overdue', async () => {
    await using scope = testScope();
    const node = await startNode(scope, { proxy: true, args: ['--runtime-request-timeout=6s'] });
    let calls = 0;
    node.faults.watch('runPodSandbox', () => calls++);
    const held = node.faults.hold('runPodSandbox', 'after');
    node.write('slow', { terminationGracePeriodSeconds: 1 });
    await expect.poll(() => held.reached, PATIENT).toBe(true);
    node.remove('slow');
    await scope.sleep(6_200);
    expect((await node.health('pod-runner')).problems).toEqual([
      expect.stringMatching(
        /slow-node is past its deadline and waits for the runtime to answer RunPodSandbox/,
      ),
    ]);
    held.release();
    await node.expectClean();
    expect(calls).toBe(1);
  });
});
