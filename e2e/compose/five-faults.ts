import { once } from 'node:events';
import { chownSync } from 'node:fs';
import { connect } from 'node:net';
import { LABEL } from '@caulk/cri';
import { ListPodSandboxRequest } from '@caulk/proto/cri';
import { openDescriptors, ownSocket, type Scope } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { freePort, rounds, spawnOwned } from '@caulk/tools/lab';
import { describe, expect, test } from 'vitest';
import { containersOf, PATIENT, podOf, removePod, runPod } from './pods.js';
import { containerOf, type Stack } from './stack.js';
import { expectClean, type World } from './world.js';

const HELD_ONCE = { connections: 1, streams: 1 };

function socketsOf(pid: number): string[] {
  return [...openDescriptors(pid).values()].filter((target) => target.startsWith('socket:'));
}

async function sandboxesOf({ runtime, podName }: Stack, name: string): Promise<string[]> {
  const filter = { labelSelector: { [LABEL.podName]: podName(name) } };
  const { items } = await runtime.call(
    'listPodSandbox',
    ListPodSandboxRequest.fromPartial({ filter }),
  );
  return items.map(({ id }) => id);
}

/** Opens an exec and a forwarded connection, and then kills both clients. */
async function abandonStreams(parent: Scope, stack: Stack, name: string, proxy: number) {
  await using scope = parent.child('clients');
  const kubectl = (...args: string[]) =>
    spawnOwned(scope, stack.kubectlPath, args, { env: stack.clientEnv });
  const [before, port] = [socketsOf(proxy).length, await freePort()];
  const exec = kubectl('exec', '-i', stack.podName(name), '--', 'cat');
  const forward = kubectl('port-forward', stack.podName(name), `${port}:7000`);
  exec.child.stdin.write('still here\n');
  await Promise.all([exec.waitForOutput('still here'), forward.waitForOutput('Forwarding from')]);
  const socket = ownSocket(scope, connect(port, '127.0.0.1'));
  socket.write('ping');
  expect(String(await scope.wait(once(socket, 'data'), 60_000))).toBe('ping');
  expect(socketsOf(proxy).length).toBeGreaterThanOrEqual(before + 4);
  await Promise.all([exec.kill(), forward.kill()]);
}

export function fiveFaults(world: World): void {
  describe("the kubelet's five faults", () => {
    test('a plugin that fails after the dial keeps no connection', async () => {
      const { registering, stack } = world;
      const times = rounds(200);
      for (let time = 1; time <= times; time++) {
        await registering('registerBroken');
        await expect
          .poll(async () => (await registering('brokenCounts')).accepted)
          .toBeGreaterThanOrEqual(time);
      }
      await expect.poll(() => registering('brokenCounts')).toMatchObject({ open: 0 });
      await expectClean(stack);
    });

    test('a plugin of 512 devices that registers twice at once is held once', async () => {
      const { registering, stack } = world;
      const resourceName = 'example.com/twice';
      const devices = Array.from({ length: 512 }, (_, index) => `device-${index}`);
      await registering('start', { resourceName, devices });
      const counts = async () => (await registering('counts'))[resourceName];
      for (let time = 0; time < rounds(300, 10); time++)
        await registering('registerTwice', resourceName);

      expect((await counts()).registrations).toBeGreaterThanOrEqual(rounds(300, 10));
      await expect.poll(counts).toMatchObject(HELD_ONCE);
      await runPod(stack, podOf('twice', { resources: { limits: { [resourceName]: 512 } } }));
      await removePod(stack, 'twice');
      await registering('close', resourceName);
      await expectClean(stack);
    });

    test('a pod whose delete failed or found nothing can start again', async () => {
      const { stack } = world;
      const listed = async () => (await stack.kubectl('get', 'pods', '-o', 'name')).stdout;
      const first = await runPod(stack, podOf('marked'));

      await stack.containerd.stop();
      stack.removeManifest('marked');
      await expect
        .poll(async () => (await stack.kubectl('get', 'pods')).stdout, PATIENT)
        .toMatch(/marked.*Terminating/);
      stack.writeManifest('marked', podOf('marked'));
      await stack.containerd.start();
      await expect
        .poll(() => containersOf(stack, 'marked'), PATIENT)
        .toSatisfy((ids: string[]) => ids.length === 1 && ids[0] !== first);

      await stack.docker('pause', containerOf('pod-runner'));
      for (const podSandboxId of await sandboxesOf(stack, 'marked')) {
        await stack.runtime.call('stopPodSandbox', { podSandboxId });
        await stack.runtime.call('removePodSandbox', { podSandboxId });
      }
      stack.removeManifest('marked');
      await stack.docker('unpause', containerOf('pod-runner'));
      await expect.poll(listed, PATIENT).not.toContain('marked');
      await runPod(stack, podOf('marked'));
      await removePod(stack, 'marked');
      await expect.poll(listed, PATIENT).not.toContain('marked');
      await expectClean(stack);
    });

    test('no socket is missed that appears while plugin-watcher starts', async () => {
      await using scope = testScope();
      const { found, stack } = world;
      const names: string[] = [];
      let started = false;
      const restart = stack.docker('restart', containerOf('plugin-watcher'));
      const ready = restart.then(stack.untilReady).finally(() => (started = true));
      while (!started && names.length < 200) {
        const resourceName = `example.com/early-${names.length}`;
        names.push(resourceName);
        const socket = await found('start', { resourceName, devices: ['a'], route: 'watcher' });
        // As that of a plugin that does not run as root.
        if (names.length === 1) chownSync(socket, 1000, 1000);
        await scope.sleep(50);
      }
      await ready;

      const expected = Object.fromEntries(names.map((name) => [name, HELD_ONCE]));
      await expect.poll(() => found('counts'), PATIENT).toMatchObject(expected);
      for (const name of names) await found('close', name);
      await expectClean(stack);
    });

    test('a killed kubectl leaves no stream open on either side of the proxy', async () => {
      await using scope = testScope();
      const { stack } = world;
      const command = ['nc', '-ll', '-p', '7000', '-e', 'cat'];
      const readinessProbe = { tcpSocket: { port: 7000 }, periodSeconds: 1 };
      await runPod(stack, podOf('echo', { command, readinessProbe }));
      await expect
        .poll(async () => (await stack.kubectl('get', 'pods')).stdout, PATIENT)
        .toMatch(/echo\S*\s+1\/1/);
      // The first exec opens the proxy's connection to the runtime, which stays.
      expect(await stack.kubectl('exec', stack.podName('echo'), '--', 'true')).toMatchObject({
        code: 0,
      });
      const proxy = await stack.pidOf('stream-proxy');
      const before = socketsOf(proxy);

      for (let time = 0; time < rounds(30, 2); time++) {
        await abandonStreams(scope, stack, 'echo', proxy);
        const added = () => socketsOf(proxy).filter((socket) => !before.includes(socket));
        await expect.poll(added).toEqual([]);
      }
      await expectClean(stack);
      await removePod(stack, 'echo');
    });

    test("a killed kubectl's command is hung up, though it is another user's", async () => {
      await using scope = testScope();
      const { stack } = world;
      await runPod(stack, podOf('abandoned', { securityContext: { runAsUser: 1000 } }));
      const exec = ['exec', stack.podName('abandoned'), '--'];
      const command = [...exec, 'sh', '-c', 'echo begun; sleep 777; true'];
      const client = spawnOwned(scope, stack.kubectlPath, command, { env: stack.clientEnv });
      await client.waitForOutput('begun');
      const processes = async () => (await stack.kubectl(...exec, 'ps')).stdout;
      expect(await processes()).toContain('sleep 777');

      await client.kill();

      await expect.poll(processes, PATIENT).toMatch(/^PID(?!.*sleep 777)/s);
      await expectClean(stack);
      await removePod(stack, 'abandoned');
    });
  });
}
