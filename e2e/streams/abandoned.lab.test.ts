import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openDescriptors } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startAgent, tempDir } from '@caulk/tools/lab';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { WebSocket } from 'ws';
import { container, SLOW, SPDY, startNode, WEBSOCKET } from './node.js';

vi.setConfig({ testTimeout: 180_000, hookTimeout: 180_000 });

const NEEDS = ['containerd', 'nats-server', 'kubectl'];
const INIT = 'sleep 99999';
const sh = (script) => ['sh', '-c', script];

/** Resolves once the exec is accepted. `started` resolves at its first output. */
async function openExec(scope, node, pod, command, flags = '', protocol = 'v5.channel.k8s.io') {
  const words = command.map((word) => `&command=${encodeURIComponent(word)}`).join('');
  const socket = new WebSocket(
    `${node.server}/exec/default/${pod}/main?output=1${flags}${words}`,
    protocol,
    node.tls,
  );
  scope.defer(() => socket.terminate());
  socket.on('error', () => undefined);
  const started = new Promise((resolve) =>
    socket.on('message', (message) => message.length > 1 && resolve(message)),
  );
  await once(socket, 'open');
  return Object.assign(socket, { started });
}

async function abandon(scope, node, pod, command, flags?) {
  const exec = await openExec(scope, node, pod, command, flags);
  await exec.started;
  exec.terminate();
}

/** A runc that takes half a second longer to start an exec, while `slowDown`'s scope lasts. */
function runcWithBrake(suite) {
  const [path, brake] = ['runc', 'brake'].map((name) => join(tempDir(suite), name));
  const wait = `case " $* " in *" exec "*) [ ! -e ${brake} ] || sleep 0.5 ;; esac`;
  writeFileSync(path, `#!/bin/sh\n${wait}\nexec runc "$@"\n`, { mode: 0o755 });
  const slowDown = (scope) => {
    writeFileSync(brake, '');
    scope.defer(() => rmSync(brake));
  };
  return { path, slowDown };
}

describeWith(NEEDS, 'under default settings', () => {
  let suite,
    runc,
    node,
    pods = 0;
  beforeAll(async () => {
    runc = runcWithBrake((suite = testScope('abandoned')));
    node = await startNode(suite, { runc: runc.path });
  });
  afterAll(() => suite.close());
  const addPod = () => node.addPod(`pod${++pods}`, container(`exec ${INIT}`));
  const left = async (pod) => {
    await expect.poll(node.open, SLOW).toEqual([]);
    return (await node.processes(pod)).filter((args) => args !== INIT).sort();
  };

  test('50 killed clients leave no process, and no socket in the runtime', async () => {
    await using scope = testScope();
    const pod = await addPod();
    const sockets = () =>
      [...openDescriptors(node.containerd.pid).values()].filter((each) =>
        each.startsWith('socket:'),
      ).length;
    await abandon(scope, node, pod, sh('echo up; exec sleep 1000'));
    expect(await left(pod)).toEqual([]);
    const before = sockets();
    // Half of them are alike.
    const commands = Array.from({ length: 50 }, (_, index) =>
      sh(`echo up; sleep ${1000 + (index % 2) * index}`),
    );
    await Promise.all(commands.map((command) => abandon(scope, node, pod, command)));
    expect(await left(pod)).toEqual([]);
    await expect.poll(sockets, SLOW).toBeLessThanOrEqual(before);
    expect(await node.metric('caulk_abandoned_execs_total{outcome="reaped"}')).toBe(51);
    expect(await node.agent.caulk('leaks')).toMatchObject({ code: 0 });
  });

  test('a hang-up ends a command and its children, and spares nohup and setsid jobs', async () => {
    await using scope = testScope();
    const pod = await addPod();
    // This BusyBox has no nohup, which does what the trap does.
    const jobs =
      '(trap "" HUP; exec sleep 501) >/dev/null 2>&1 & setsid sleep 502 >/dev/null 2>&1 & sleep 503 & sleep 0.5; echo up; sleep 504; true';
    const kubectls = [WEBSOCKET, SPDY].map((client) =>
      node.spawn(scope, client, ['exec', pod, '--', ...sh(jobs)]),
    );
    await Promise.all(kubectls.map((kubectl) => kubectl.waitForOutput('up')));
    await Promise.all(kubectls.map((kubectl) => kubectl.kill()));
    await abandon(scope, node, pod, sh('trap "" HUP; echo up; exec sleep 505'));
    // What it becomes has nothing in common with what was asked for.
    await abandon(scope, node, pod, sh('echo up; exec $(echo c2xlZXAgNTA2 | base64 -d)'));

    const terminal = await openExec(scope, node, pod, ['sh'], '&input=1&tty=1');
    terminal.send(Buffer.from('\0sleep 507\n'));
    await expect.poll(() => node.processes(pod), SLOW).toContain('sleep 507');
    terminal.terminate();
    expect(await left(pod)).toEqual([
      'sleep 501',
      'sleep 501',
      'sleep 502',
      'sleep 502',
      'sleep 505',
    ]);
  });

  test('an exec that cannot be told apart keeps no other command waiting', async () => {
    await using scope = testScope();
    const pod = await addPod();
    // Each leaves only a child that holds its output, so that its own process is looked for in vain.
    const lost = await Promise.all(
      [1, 2, 3, 4, 5, 6].map((index) =>
        openExec(scope, node, pod, sh(`sleep 60${index} & echo up ${index}`)),
      ),
    );
    const all = [...lost, await openExec(scope, node, pod, ['echo', 'up', '7'])];
    // Less than one such search lasts.
    const printed = await scope.wait(Promise.all(all.map(({ started }) => started)), 9_000);
    expect(printed.map((message) => String(message.subarray(1)))).toEqual(
      all.map((_, index) => `up ${index + 1}\n`),
    );
    node.agent.removeManifest(`pod${pods}`);
    await expect.poll(node.open, SLOW).toEqual([]);
  });

  test('20 v4 clients that send a file and close get it there whole, however late the runtime is', async () => {
    await using scope = testScope();
    const pod = await addPod();
    runc.slowDown(scope);
    const content = randomBytes(100_000);
    const clients = await Promise.all(
      Array.from({ length: 20 }, (_, index) =>
        openExec(
          scope,
          node,
          pod,
          sh(`cat >/tmp/file${index % 2 ? index : '-$$'}.bin`),
          '&input=1',
          'v4.channel.k8s.io',
        ),
      ),
    ).finally(() => process.kill(node.containerd.pid, 'SIGSTOP'));
    try {
      for (const client of clients) {
        for (let at = 0; at < content.length; at += 10_000)
          client.send(Buffer.concat([Buffer.of(0), content.subarray(at, at + 10_000)]));
        // As most libraries do, it sends its close frame and does not wait long for the answer.
        client.close();
      }
      await scope.sleep(500);
      for (const client of clients) client.terminate();
      await scope.sleep(3_000);
    } finally {
      process.kill(node.containerd.pid, 'SIGCONT');
    }
    expect(await left(pod)).toEqual([]);
    const { stdout } = await node.kubectl(WEBSOCKET, [
      'exec',
      pod,
      '--',
      ...sh('md5sum /tmp/file*'),
    ]);
    expect(stdout.match(/^\w+/gm)).toEqual(
      Array(20).fill(createHash('md5').update(content).digest('hex')),
    );
  });

  // Caulk must be quicker than runc here, which is not sure on a machine that runs five suites.
  test('a command that has closed its output gets all of its input', async () => {
    await using scope = testScope();
    const pod = await addPod();
    runc.slowDown(scope);
    const input = Buffer.alloc(3_000_000);
    for (const client of [WEBSOCKET, SPDY]) {
      const upload = await node.kubectl(
        client,
        ['exec', '-i', pod, '--', ...sh('cat >/tmp/file 2>&1')],
        { input },
      );
      expect(upload).toMatchObject({ code: 0 });
      expect(
        (await node.kubectl(client, ['exec', pod, '--', ...sh('wc -c </tmp/file')])).stdout,
      ).toBe('3000000\n');
    }
    const missing = await node.kubectl(WEBSOCKET, ['exec', '-i', pod, '--', 'no-such-program']);
    expect(missing.stderr).toContain('not found');
    await expect
      .poll(() =>
        [...openDescriptors(node.agent.pid).values()].filter((each) => /-std(out|err)/.test(each)),
      )
      .toEqual([]);
  });

  test('a restart of the agent signals no exec, and with the flag off nothing does', async () => {
    await using scope = testScope();
    const pod = await addPod();
    await (
      await openExec(scope, node, pod, sh('echo up; exec sleep 701'))
    ).started;
    await node.agent.stop();
    const { rootDir, manifestDir } = node.agent;
    const unsignalling = await startAgent(scope, {
      containerd: node.containerd,
      rootDir,
      manifestDir,
      args: ['--reap-abandoned-execs=false'],
    });
    await vi.waitFor(() => node.processes(pod), SLOW);
    await abandon(scope, node, pod, sh('echo up; exec sleep 702'));
    await expect
      .poll(() => node.metric('caulk_abandoned_execs_total{outcome="left"}'), SLOW)
      .toBe(1);
    expect(await left(pod)).toEqual(['sleep 701', 'sleep 702']);
    await unsignalling.stop();
    await node.agent.start();
    await expect.poll(node.open, SLOW).toEqual([]);
  });
});
