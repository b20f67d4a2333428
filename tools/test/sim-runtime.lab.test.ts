import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { status } from '@caulk/grpc';
import { EventsClient, TaskExit } from '@caulk/proto/containerd-events';
import {
  ContainerConfig,
  ContainerFilter,
  ContainerState,
  PodSandboxConfig,
  PodSandboxFilter,
  PodSandboxState,
} from '@caulk/proto/cri';
import { testScope } from '@caulk/scope/testing';
import { BUSYBOX_IMAGE, startContainerd, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { commandOf, FOREVER, PROBE_COMMAND } from '../src/sim/actors/runtime/behaviour.js';
import { addImage } from '../src/sim/actors/runtime/images.js';
import { serveRuntime } from '../src/sim/actors/runtime/index.js';
import { RuntimeState } from '../src/sim/actors/runtime/state.js';
import { envOf } from '../src/sim/env/index.js';
import { Kernel } from '../src/sim/env/kernel.js';

const { CONTAINER_CREATED, CONTAINER_RUNNING, CONTAINER_EXITED } = ContainerState;
const UNKNOWN_ID = 'f'.repeat(64);

/** What Caulk relies on in a runtime. `endSandbox` kills a pause process behind CRI's back. */
async function contract(scope, env, { endpoint, directory, endSandbox }) {
  const runtime = new Runtime(scope, env, {
    containerRuntimeEndpoint: endpoint,
    runtimeRequestTimeoutMs: 30_000,
  });
  const codeOf = (call) => call.then(() => status.OK).catch(({ code }) => code);
  const until = async (isDone) => {
    for (let tries = 0; !(await isDone()); tries++) {
      expect(tries).toBeLessThan(500);
      await scope.sleep(30);
    }
  };
  const exits = [];
  scope.task('exits', '', async (task) => {
    const events = env.sockets.connect(task, EventsClient, endpoint);
    const filters = ['namespace=="k8s.io",topic=="/tasks/exit"'];
    for await (const { event } of events.stream('subscribe', { filters })) {
      exits.push(TaskExit.decode(event.value).id);
    }
  });

  const sandboxConfig = (attempt) =>
    PodSandboxConfig.fromPartial({
      metadata: { name: 'pod', namespace: 'default', uid: 'uid', attempt },
      labels: { attempt: String(attempt) },
      logDirectory: `${directory}/logs`,
    });
  const runSandbox = async (attempt) => {
    const request = { config: sandboxConfig(attempt), runtimeHandler: '' };
    return (await runtime.call('runPodSandbox', request)).podSandboxId;
  };
  const sandboxStatus = async (podSandboxId) =>
    (await runtime.call('podSandboxStatus', { podSandboxId, verbose: false })).status;
  const create = async (podSandboxId, name, behaviour = {}, more = {}) => {
    const config = ContainerConfig.fromPartial({
      metadata: { name },
      image: { image: BUSYBOX_IMAGE },
      command: commandOf({ runSeconds: FOREVER, exitCode: 0, stopSeconds: 0, ...behaviour }),
      labels: { name },
      logPath: `${name}/0.log`,
      // As Caulk asks for it. Otherwise a container would end with its sandbox.
      linux: { securityContext: { namespaceOptions: { pid: 1 } } },
      ...more,
    });
    await env.disk.makeDirectory(`${directory}/logs/${name}`);
    const request = { podSandboxId, config, sandboxConfig: sandboxConfig(0) };
    return (await runtime.call('createContainer', request)).containerId;
  };
  const start = (containerId) => runtime.call('startContainer', { containerId });
  const execute = (containerId, cmd, timeout = 20n) =>
    runtime.call('execSync', { containerId, cmd, timeout });
  const run = async (...args) => {
    const id = await create(...args);
    await start(id);
    return id;
  };
  const stop = (containerId, timeout, options) =>
    runtime.call('stopContainer', { containerId, timeout }, options);
  const statusOf = async (containerId) =>
    (await runtime.call('containerStatus', { containerId, verbose: false })).status;
  const listed = async (filter) => {
    const request = { filter: ContainerFilter.fromPartial(filter) };
    return (await runtime.call('listContainers', request)).containers.map(({ id }) => id);
  };

  // A sandbox has an address, and its name is taken once for each attempt.
  const podSandboxId = await runSandbox(0);
  expect(await sandboxStatus(podSandboxId)).toMatchObject({
    state: PodSandboxState.SANDBOX_READY,
    network: { ip: expect.stringMatching(/^\d+\./) },
  });
  await expect(runSandbox(0)).rejects.toThrow('failed to reserve sandbox name');

  // A container is created, starts once, and keeps its name and its exit.
  const mounts = [{ containerPath: '/made', hostPath: `${directory}/made` }];
  const job = await create(podSandboxId, 'job', { runSeconds: 0, exitCode: 3 }, { mounts });
  expect(await statusOf(job)).toMatchObject({ state: CONTAINER_CREATED, startedAt: 0n });
  expect(await env.disk.stat(`${directory}/made`)).toMatchObject({ kind: 'directory' });
  await start(job);
  await until(async () => (await statusOf(job)).state === CONTAINER_EXITED);
  const logPath = `${directory}/logs/job/0.log`;
  expect(await statusOf(job)).toMatchObject({ exitCode: 3, reason: 'Error', logPath });
  expect(await env.disk.stat(logPath)).toMatchObject({ kind: 'file' });
  await until(() => exits.includes(job));
  await expect(create(podSandboxId, 'job')).rejects.toThrow('failed to reserve container name');
  expect(await codeOf(start(job))).toBe(status.UNKNOWN);
  expect(await codeOf(execute(job, ['true']))).toBe(status.UNKNOWN);
  await expect(runtime.call('reopenContainerLog', { containerId: job })).rejects.toThrow(
    'not running',
  );
  expect(await codeOf(stop(job, 5n))).toBe(status.OK);

  // A start that fails leaves an exit that never had a process.
  const broken = await create(podSandboxId, 'broken', {}, { command: ['no-such-program'] });
  await expect(start(broken)).rejects.toThrow('executable file not found');
  const failure = { state: CONTAINER_EXITED, startedAt: 0n, exitCode: 128, reason: 'StartError' };
  expect(await statusOf(broken)).toMatchObject(failure);

  // Probes, and filters.
  const polite = await run(podSandboxId, 'polite');
  const deaf = await run(podSandboxId, 'deaf', { stopSeconds: FOREVER });
  expect(await execute(polite, PROBE_COMMAND)).toMatchObject({ exitCode: 0 });
  expect(await execute(polite, ['false'])).toMatchObject({ exitCode: 1 });
  expect(await codeOf(execute(polite, ['sleep', '30'], 1n))).toBe(status.DEADLINE_EXCEEDED);
  expect(await listed({ id: job })).toEqual([job]);
  expect(await listed({ labelSelector: { name: 'deaf' } })).toEqual([deaf]);
  const running = await listed({ podSandboxId, state: { state: CONTAINER_RUNNING } });
  expect(running.sort()).toEqual([polite, deaf].sort());
  expect(await listed({ podSandboxId: UNKNOWN_ID })).toEqual([]);

  // SIGTERM, then SIGKILL at the timeout, but never from a call that was given up.
  await stop(polite, 30n);
  expect(await statusOf(polite)).toMatchObject({ exitCode: 0, reason: 'Completed' });
  expect(await codeOf(stop(deaf, 2n, { timeoutMs: 200 }))).toBe(status.DEADLINE_EXCEEDED);
  await scope.sleep(2_200);
  expect(await statusOf(deaf)).toMatchObject({ state: CONTAINER_RUNNING });
  await stop(deaf, 1n);
  expect(await statusOf(deaf)).toMatchObject({ state: CONTAINER_EXITED, exitCode: 137 });

  // A removal kills what still runs.
  const removed = await run(podSandboxId, 'removed');
  await runtime.call('removeContainer', { containerId: removed });
  expect(await listed({ id: removed })).toEqual([]);

  // A sandbox that dies keeps its containers and its address, and takes no more containers.
  const survivor = await run(podSandboxId, 'survivor');
  const late = await create(podSandboxId, 'late');
  await endSandbox(podSandboxId);
  const isDown = async () =>
    (await sandboxStatus(podSandboxId)).state === PodSandboxState.SANDBOX_NOTREADY;
  await until(isDown);
  await until(() => exits.includes(podSandboxId));
  expect((await sandboxStatus(podSandboxId)).network.ip).not.toBe('');
  expect(await statusOf(survivor)).toMatchObject({ state: CONTAINER_RUNNING });
  expect(await codeOf(create(podSandboxId, 'later'))).toBe(status.NOT_FOUND);
  await expect(start(late)).rejects.toThrow('is not running');
  expect(await statusOf(late)).toMatchObject(failure);

  // Its stop is SIGKILL with no warning, and frees the address.
  await runtime.call('stopPodSandbox', { podSandboxId });
  expect(await statusOf(survivor)).toMatchObject({ state: CONTAINER_EXITED, exitCode: 137 });
  expect((await sandboxStatus(podSandboxId)).network.ip).toBe('');
  expect(await codeOf(runtime.call('stopPodSandbox', { podSandboxId }))).toBe(status.OK);

  // A container's name is the pod's, whatever the sandbox. A removal takes the containers too.
  const second = await runSandbox(1);
  await expect(create(second, 'job')).rejects.toThrow('failed to reserve container name');
  const filter = PodSandboxFilter.fromPartial({ labelSelector: { attempt: '1' } });
  expect((await runtime.call('listPodSandbox', { filter })).items).toMatchObject([{ id: second }]);
  await runtime.call('removePodSandbox', { podSandboxId });
  await run(second, 'job');
  await runtime.call('removePodSandbox', { podSandboxId: second });
  expect(await listed({})).toEqual([]);
  expect(await env.disk.stat(logPath)).toBeDefined();

  // Only a removal takes what is not there as done.
  expect(await codeOf(runtime.call('removePodSandbox', { podSandboxId }))).toBe(status.OK);
  expect(await codeOf(runtime.call('removeContainer', { containerId: job }))).toBe(status.OK);
  expect(await codeOf(runtime.call('stopPodSandbox', { podSandboxId }))).toBe(status.NOT_FOUND);
  expect(await codeOf(sandboxStatus(podSandboxId))).toBe(status.NOT_FOUND);
  expect(await codeOf(statusOf(job))).toBe(status.NOT_FOUND);
  expect(await codeOf(stop(job, 0n))).toBe(status.NOT_FOUND);
  expect(await codeOf(runtime.call('runtimeConfig', {}))).toBe(status.UNIMPLEMENTED);
}

test('containerd keeps the contract', async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const containerd = await startContainerd(scope);
  await contract(scope, realEnv, {
    endpoint: containerd.endpoint,
    directory,
    endSandbox: (id) => containerd.ctr('tasks', 'kill', '--signal', 'SIGKILL', id),
  });
});

test('the simulated runtime keeps the contract', async () => {
  const kernel = new Kernel(1);
  const state = new RuntimeState(kernel);
  const client = kernel.spawn('client');
  const endpoint = 'unix:///run/containerd.sock';
  const endSandbox = (id) => state.endSandbox(state.sandboxes.get(id));
  addImage(state, BUSYBOX_IMAGE);
  let over = false;
  const kept = serveRuntime(kernel.spawn('containerd'), state, endpoint)
    .then(() => contract(client.scope, envOf(client), { endpoint, directory: '/tmp', endSandbox }))
    .finally(() => (over = true));
  await Promise.all([kept, kernel.scheduler.run(() => !over)]);
});
