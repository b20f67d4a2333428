import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, readFileSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import {
  caulkCommand,
  describeWith,
  labKubeletConfig,
  run,
  spawnOwned,
  startAgent,
  startContainerd,
  startKubelet,
  startNats,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';

const caulk = (scope, ...args) => run(scope, caulkCommand(), args);
const statusOf = async (agent) =>
  JSON.parse((await agent.caulk('status', '-o', 'json')).stdout || '{}');
const isAlive = (pid) => existsSync(`/proc/${pid}`);

function childrenOf(parent) {
  return readFileSync(`/proc/${parent}/task/${parent}/children`, 'utf8')
    .split(' ')
    .filter(Boolean)
    .map(Number);
}

function expectOneMessage({ code, stderr }, message) {
  expect(stderr.trimEnd().split('\n')).toEqual([expect.stringContaining(message)]);
  expect(code).toBe(1);
}

describeWith(['namespaces', 'nats-server'], 'caulk up', () => {
  test.each([
    [['--root-dirr=/x'], 'did you mean --root-dir?'],
    [['--nats-server=/no/such/program'], 'install the nats-server package'],
    [['--root-dir=/dev/null/x'], 'give a --root-dir that you can write to'],
  ])('%j is one message with its mend', async (args, message) => {
    await using scope = testScope();
    expectOneMessage(await caulk(scope, 'up', '--root-dir', tempDir(scope), ...args), message);
  });

  test.each([
    [10250, [], '--port'],
    [10250, ['--split'], '--port'],
    [10248, [], '--healthz-port'],
  ])('port %i in use, with %j, is one message', async (port, args, flag) => {
    await using scope = testScope();
    await once(ownServer(scope, createServer()).listen(port, '127.0.0.1'), 'listening');
    const result = await caulk(scope, 'up', '--root-dir', tempDir(scope), ...args);
    expectOneMessage(result, `port ${port} on 127.0.0.1 is in use`);
    expect(result.stderr).toContain(flag);
  });

  test('a command with no agent says how to start one', async () => {
    await using scope = testScope();
    expectOneMessage(await caulk(scope, 'status', '--root-dir', tempDir(scope)), '`caulk up`');
  });

  test('a command ends though a worker thread never does', async () => {
    await using scope = testScope();
    const rootDir = tempDir(scope);
    mkdirSync(join(rootDir, 'caulk'));
    await run(scope, 'mkfifo', [join(rootDir, 'caulk/bus.json')]);
    const { stderr, signal } = await caulk(scope, 'status', '--root-dir', rootDir);
    expect([stderr, signal]).toEqual([expect.stringContaining('hangs'), 'SIGKILL']);
  });

  test('keeps its credentials to its owner, serves its health, and refuses a second copy', async () => {
    await using scope = testScope();
    const agent = await startAgent(scope);
    const busFile = join(agent.rootDir, 'caulk/bus.json');
    const { password } = new URL(JSON.parse(readFileSync(busFile, 'utf8')).data.url);
    expect(statSync(busFile).mode & 0o077).toBe(0);
    const commandLines = childrenOf(agent.pid).map((pid) =>
      readFileSync(`/proc/${pid}/cmdline`, 'utf8'),
    );
    expect(commandLines.join()).toContain('nats-server');
    expect(commandLines.join() + agent.logs()).not.toContain(password);

    const get = async (path) =>
      (await run(scope, 'busybox', ['wget', '-qO-', `http://127.0.0.1:10248${path}`])).stdout;
    expect(await get('/healthz')).toBe('ok');
    expect(await get('/metrics')).toContain('caulk_held{service="stream-proxy",kind="bus"} 1');

    expectOneMessage(await caulk(scope, 'up', '--root-dir', agent.rootDir), 'another Caulk agent');
    expectOneMessage(
      await caulk(scope, 'run', 'pod-killer', '--root-dir', agent.rootDir),
      'another Caulk pod-killer',
    );
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
  });

  test.each([false, true])('SIGTERM and SIGKILL leave no process, with split %s', async (split) => {
    await using scope = testScope();
    const agent = await startAgent(scope, { split });
    let children = childrenOf(agent.pid);
    expect(children).toHaveLength(split ? 6 : 1);
    expect(await agent.stop()).toEqual({ code: 0, signal: null });
    expect(children.filter(isAlive)).toEqual([]);
    expect(agent.process.stderr()).toBe('');

    await agent.start();
    children = childrenOf(agent.pid);
    await agent.kill();
    await expect.poll(() => children.filter(isAlive)).toEqual([]);
    await agent.start();
    expect((await agent.caulk('status')).code).toBe(0);
  });

  test('a broker that dies is started again, from its state in format 1', async () => {
    await using scope = testScope();
    const rootDir = tempDir(scope);
    mkdirSync(join(rootDir, 'caulk/broker'), { recursive: true });
    cpSync(
      join(import.meta.dirname, 'fixtures/broker-v1.json'),
      join(rootDir, 'caulk/broker/broker.json'),
    );
    const agent = await startAgent(scope, { rootDir });
    expect(readFileSync(join(rootDir, 'caulk/bus.json'), 'utf8')).toContain(
      'caulk:00ff00ff@127.0.0.1:40123',
    );

    const [broker] = childrenOf(agent.pid);
    process.kill(broker, 'SIGKILL');
    await expect.poll(() => isAlive(broker)).toBe(false);
    await expect.poll(async () => (await agent.caulk('status')).code).toBe(0);
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');

    await agent.stop();
    await once(ownServer(scope, createServer()).listen(40123, '127.0.0.1'), 'listening');
    await agent.start();
    expect((await agent.caulk('status')).code).toBe(0);
  });

  test('--nats uses a broker of your own, and a wrong password is named', async () => {
    await using scope = testScope();
    const nats = await startNats(scope);
    const wrong = nats.url.replace(nats.password, 'wrong');
    expectOneMessage(
      await caulk(scope, 'up', '--root-dir', tempDir(scope), '--nats', wrong),
      'refused the credentials',
    );
    const agent = await startAgent(scope, { args: ['--nats', nats.url] });
    expect(childrenOf(agent.pid)).toEqual([]);
    expect((await agent.caulk('status')).code).toBe(0);
  });

  test('caulk run starts parts in any order, and the commands name the services that are missing', async () => {
    await using scope = testScope();
    const root = ['--root-dir', tempDir(scope)];
    const killer = spawnOwned(scope, caulkCommand(), [
      'run',
      'pod-killer',
      ...root,
      '--service-port=9001',
    ]);
    const readyz = async () =>
      (await run(scope, 'busybox', ['wget', '-qO-', 'http://127.0.0.1:9001/readyz'])).code;
    await killer.waitForOutput('caulk run broker');
    expect(await readyz()).toBe(1);
    spawnOwned(scope, caulkCommand(), ['run', 'broker', ...root]);
    await killer.waitForOutput('pod-killer is ready');
    expect(await readyz()).toBe(0);

    for (const command of ['status', 'inspect', 'leaks']) {
      const { code, stdout, stderr } = await caulk(scope, command, ...root);
      expect(stdout + stderr).toContain('stream-proxy is not running');
      expect(stdout + stderr).not.toMatch(/(pod-killer|cluster-link) is not running/);
      expect(code).toBe(1);
    }
  });
});

describeWith(['containerd', 'nats-server', 'kubelet'], 'caulk up beside its neighbours', () => {
  test('a runtime that is down is reported with its mend, and retried', async () => {
    await using scope = testScope();
    const socket = join(tempDir(scope), 'late.sock');
    const agent = await startAgent(scope, { containerd: { endpoint: `unix://${socket}` } });
    const problems = async () =>
      (await statusOf(agent)).problems.map(({ message }) => message).join();
    await expect.poll(problems).toContain(`does not answer at unix://${socket}: start containerd`);
    expect(
      agent
        .logs()
        .split('\n')
        .filter((line) => line.includes('does not answer')),
    ).toHaveLength(1);
    expect(agent.logs()).not.toContain('"stack"');
    await startContainerd(scope, { socket });
    await expect.poll(problems).toBe('');
  });

  test('a live kubelet keeps its root directory, and doctor says so', async () => {
    await using scope = testScope();
    const containerd = await startContainerd(scope);
    const flags = ['--container-runtime-endpoint', containerd.endpoint];
    const doctor = async (...more) => {
      const { code, stdout } = await caulk(scope, 'doctor', '-o', 'json', ...flags, ...more);
      const failed = JSON.parse(stdout).findings.filter(({ result }) => result === 'fail');
      return { code, failed: failed.map(({ check }) => check) };
    };
    expect(await doctor()).toEqual({ code: 0, failed: [] });
    expect(await doctor('--kubeconfig=/run/none')).toEqual({ code: 1, failed: ['kubeconfig'] });

    await startKubelet(scope, { containerd, config: labKubeletConfig() });
    await expect.poll(() => existsSync('/var/lib/kubelet/pod-resources/kubelet.sock')).toBe(true);
    expectOneMessage(
      await caulk(scope, 'up', ...flags),
      'a kubelet is running in /var/lib/kubelet',
    );
    expect(existsSync('/var/lib/kubelet/caulk')).toBe(false);
    expect(await doctor()).toEqual({ code: 1, failed: expect.arrayContaining(['kubelet']) });
  });

  test("every flag in the real kubelet's help is known", async () => {
    await using scope = testScope();
    const { loadConfig } = await import('@caulk/service');
    const { stdout } = await run(scope, 'kubelet', ['--help']);
    const flags = [...stdout.matchAll(/^ {2}(?:-\w, | {4})--([\w-]+)/gm)].map(([, flag]) => flag);
    expect(flags.length).toBeGreaterThan(100);
    const unknown = flags.filter((flag) => {
      try {
        return !loadConfig([`--${flag}=`], {});
      } catch (error) {
        return error.message.includes('there is no flag');
      }
    });
    expect(unknown.sort()).toEqual(['help']);
  });
});
