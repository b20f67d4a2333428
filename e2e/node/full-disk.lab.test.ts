import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { socketAnswers } from '@caulk/grpc';
import { ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describeWith, runOk, startAgent, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, POLITE, startNode } from '../pods/node.js';
import { brokerUrl, healthz, PATIENT, problemsOf } from './support.js';

const SOCKETS = ['device-plugins/kubelet.sock', 'pod-resources/kubelet.sock'];

async function smallDisk(scope) {
  const disk = tempDir(scope, '/run');
  await runOk(scope, 'mount', ['-t', 'tmpfs', '-o', 'size=16m,nr_inodes=500', 'small', disk]);
  const filler = join(disk, 'filler');
  return {
    rootDir: join(disk, 'root'),
    fill(what) {
      mkdirSync(filler, { recursive: true });
      const content = Buffer.alloc(what === 'space' ? 1024 * 1024 : 0);
      expect(() => {
        for (;;) writeFileSync(join(filler, `${Math.random()}`), content);
      }).toThrow('ENOSPC');
      expect(statfsSync(disk)[what === 'space' ? 'bavail' : 'ffree']).toBe(0);
    },
    empty: () => rmSync(filler, { recursive: true }),
  };
}

async function expectWhole(scope, agent) {
  const serves = () =>
    Promise.all(SOCKETS.map((socket) => socketAnswers(scope, join(agent.rootDir, socket))));
  await expect.poll(serves, PATIENT).toEqual([true, true]);
  await expect.poll(() => agent.caulk('events'), PATIENT).toMatchObject({ code: 0 });
  await expect.poll(() => problemsOf(agent), PATIENT).not.toMatch(/room|broker/);
}

describeWith(
  ['containerd', 'nats-server', 'kubectl'],
  'an agent that restarts on a full disk',
  () => {
    test.each([
      ['space', 'stop', false],
      ['inodes', 'kill', false],
      ['space', 'kill', true],
      ['inodes', 'stop', true],
    ])(
      'with no %s, after a %s, with split %s, reports and stops pods',
      async (what, how, split) => {
        await using scope = testScope();
        const { rootDir, fill, empty } = await smallDisk(scope);
        const node = await startNode(scope, { rootDir, split });
        const { agent } = node;
        const volumeMounts = [{ name: 'data', mountPath: '/data' }];
        node.write('hog', {
          containers: [container('main', `echo x > /data/file; ${POLITE}`, { volumeMounts })],
          volumes: [{ name: 'data', emptyDir: {} }],
        });
        await node.ready('hog');

        await agent[how]();
        fill(what);
        await agent.start();
        expect(await problemsOf(agent)).toContain(`is full (no ${what} left)`);
        expect(await healthz()).toBe('200 ok');
        await expect
          .poll(async () => (await agent.kubectl('get', 'pods')).stdout, PATIENT)
          .toMatch(/hog.*Running/);

        fill(what);
        node.remove('hog');
        await expect.poll(() => readdirSync(join(rootDir, 'pods')), PATIENT).toEqual([]);
        expect(await node.sandboxes()).toEqual([]);

        empty();
        await expectWhole(scope, agent);
        await node.expectClean();
      },
    );

    test('does without a new port, certificate and directory on disk until there is room', async () => {
      await using scope = testScope();
      const { rootDir, fill, empty } = await smallDisk(scope);
      const agent = await startAgent(scope, { rootDir });
      await agent.stop();
      const server = join(rootDir, 'caulk/stream-proxy/pki/server.pem');
      const lost = [
        server,
        ...['plugins_registry', 'device-plugins', 'pod-resources'].map((name) =>
          join(rootDir, name),
        ),
      ];
      for (const path of lost) rmSync(path, { recursive: true });
      const { port } = brokerUrl(rootDir);
      await once(ownServer(scope, createServer()).listen(Number(port), '127.0.0.1'), 'listening');
      fill('inodes');

      await agent.start();
      expect(brokerUrl(rootDir).port).not.toBe(port);
      expect(await agent.kubectl('get', 'pods')).toMatchObject({ code: 0 });
      const problems = await problemsOf(agent);
      for (const words of ['certificates', 'plugins_registry', ...SOCKETS]) {
        expect(problems).toContain(words);
      }

      empty();
      await expectWhole(scope, agent);
      expect(lost.filter((path) => !existsSync(path))).toEqual([]);
      await expect.poll(async () => (await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
    });

    test('gives up the event history when the disk fills under it, and takes it up again', async () => {
      await using scope = testScope();
      const { rootDir, fill, empty } = await smallDisk(scope);
      const node = await startNode(scope, { rootDir });
      fill('space');
      const bus = await node.bus();
      const event = { owner: 'test', name: 'noise', version: 1 };
      const publish = () => bus.publish(event, 'x'.repeat(10_000));
      await expect.poll(() => (publish(), node.agent.logs())).toContain('keeps no event history');
      await expect.poll(healthz, PATIENT).toBe('200 ok');

      empty();
      await expectWhole(scope, node.agent);
      publish();
      await expect.poll(async () => (await bus.history()).at(-1)?.name).toBe('noise');
      await node.expectClean();
    });
  },
);
