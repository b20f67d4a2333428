import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { ownServer, ownSocket } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { caulkCommand, describeWith, run, spawnOwned, startAgent, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { brokerUrl, childOf, healthz, PATIENT, whileFrozen } from './support.js';

const isAlive = (pid) => existsSync(`/proc/${pid}`);
/** Its sockets close only when its last thread has ended, and that may be the one that stays listed. */
const isDead = (pid) =>
  readdirSync(`/proc/${pid}/task`).length === 1 &&
  /^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'));

/** Kills the broker, and has `take` listen on its port before its supervisor can react. */
async function takePort(supervisor, rootDir, take) {
  const broker = childOf(supervisor, 'nats-server');
  await whileFrozen(supervisor.pid, async () => {
    process.kill(broker, 'SIGKILL');
    await expect.poll(() => isDead(broker)).toBe(true);
    await take(Number(brokerUrl(rootDir).port));
  });
}

async function listen(scope, port, greeting) {
  const seen = { connections: 0, bytes: '' };
  const server = createServer((socket) => {
    seen.connections++;
    socket.on('data', (chunk) => (seen.bytes += chunk)).write(greeting);
  });
  await once(ownServer(scope, server).listen(port, '127.0.0.1'), 'listening');
  return seen;
}

async function expectWell(agent) {
  await expect.poll(healthz, PATIENT).toBe('200 ok');
  expect(await agent.caulk('status')).toMatchObject({ code: 0 });
  await expect.poll(async () => (await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
}

describeWith(['namespaces', 'nats-server'], 'the private broker', () => {
  test('is replaced when it freezes, and so is a service', async () => {
    await using scope = testScope();
    const agent = await startAgent(scope, { split: true });
    const [broker, killer, runner] = ['nats-server', 'pod-killer', 'pod-runner'].map((words) =>
      childOf(agent, words),
    );
    await whileFrozen(broker, () =>
      whileFrozen(killer, () =>
        expect.poll(() => [broker, killer].filter(isAlive), { timeout: 15_000 }).toEqual([]),
      ),
    );
    await expectWell(agent);
    expect(isAlive(runner)).toBe(true);
  });

  test('is kept after a suspend', async () => {
    await using scope = testScope();
    const agent = await startAgent(scope);
    const broker = childOf(agent, 'nats-server');
    // The supervisor wakes first, and finds the broker long silent.
    await whileFrozen(broker, async () => {
      await whileFrozen(agent.pid, () => scope.sleep(7_000));
      await scope.sleep(300);
    });
    await expectWell(agent);
    expect(childOf(agent, 'nats-server')).toBe(broker);
  });

  test('is named by the commands while it is frozen', async () => {
    await using scope = testScope();
    const agent = await startAgent(scope);
    const { code, stderr } = await whileFrozen(agent.pid, () =>
      whileFrozen(childOf(agent, 'nats-server'), () => agent.caulk('status')),
    );
    expect(stderr).toContain('is running, but its broker is frozen');
    expect(code).toBe(1);
  });

  test.each([false, true])('leaves a port that is taken, with split %s', async (split) => {
    await using scope = testScope();
    const agent = await startAgent(scope, { split });
    const runner = childOf(agent, 'pod-runner');
    for (const greeting of ['', 'INFO {"auth_required":true,"max_payload":65536}\r\n']) {
      const { port } = brokerUrl(agent.rootDir);
      let seen;
      await takePort(
        agent,
        agent.rootDir,
        async (at) => (seen = await listen(scope, at, greeting)),
      );
      await expect.poll(() => brokerUrl(agent.rootDir).port).not.toBe(port);
      await expectWell(agent);
      expect(seen.connections).toBeGreaterThan(0);
      expect(seen.bytes).toBe('');
    }
    expect(childOf(agent, 'pod-runner')).toBe(runner);
  });

  test('is followed by `caulk run`, which another user cannot fool with its greeting', async () => {
    await using scope = testScope();
    const rootDir = tempDir(scope);
    const start = (...args) =>
      spawnOwned(scope, caulkCommand(), ['run', ...args, '--root-dir', rootDir]);
    const broker = start('broker');
    await start('pod-killer', '--service-port=9001').waitForOutput('pod-killer is ready');
    const socket = ownSocket(scope, connect(Number(brokerUrl(rootDir).port), '127.0.0.1'));
    const [greeting] = await once(socket, 'data');
    const script = `process.setuid(65534);
      require('net').createServer((socket) => {
        socket.on('error', () => {}).on('close', () => console.log('left')).pipe(process.stdout, { end: false });
        socket.write(process.argv[2]);
      }).listen(process.argv[1], '127.0.0.1', () => console.log('listening'))`;
    await takePort(broker, rootDir, async (port) => {
      const impostor = spawnOwned(scope, process.execPath, [
        '-e',
        script,
        `${port}`,
        `${greeting}`,
      ]);
      await impostor.waitForOutput(/left|CONNECT/);
      expect(impostor.output()).not.toContain(brokerUrl(rootDir).password);
      expect(await healthz(9001)).toBe('500 pod-killer has lost the broker');
    });
    await expect.poll(() => healthz(9001), PATIENT).toBe('200 ok');
    const { stdout } = await run(scope, caulkCommand(), ['status', '--root-dir', rootDir]);
    expect(stdout).toMatch(/pod-killer +ready/);
  });
});
