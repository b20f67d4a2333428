import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { PodSandboxConfig, PodSandboxState } from '@caulk/proto/cri';
import { testScope } from '@caulk/scope/testing';
import { describeWith, labKubeletConfig, run, shimProcesses, startKubelet } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, exec, note, POLITE, startMachine, startNode, stubborn } from './node.js';

const LONG = { timeout: 60_000, interval: 100 };
const RESOURCE = 'example.com/widget';
const WIDGET = { resources: { limits: { [RESOURCE]: 1 } } };
const plugin = (scope, rootDir) =>
  startDevicePlugin(scope, {
    resourceName: RESOURCE,
    devices: ['w0'],
    rootDir,
    allocate: (ids) => ({ envs: { WIDGET: ids.join() } }),
  });

describeWith(['containerd', 'nats-server'], 'restarts', () => {
  test('containers, readiness and backoff outlive the agent and containerd', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    // It passes only once, and after that hangs, so only the stored result can keep it ready.
    const once = 'test -e /shared/probed && sleep 9999; touch /shared/probed';
    const readinessProbe = { ...exec(once), timeoutSeconds: 900, failureThreshold: 1 };
    node.write('steady', { containers: [container('main', POLITE, { readinessProbe })] });
    node.write('crash', { containers: [container('main', `${note('crash')}; exit 1`)] });
    await node.ready('steady');
    await expect
      .poll(async () => (await node.status('crash')).containerStatuses[0], LONG)
      .toMatchObject({ restartCount: 1, state: { waiting: { reason: 'CrashLoopBackOff' } } });
    const before = await node.status('steady');

    await node.agent.stop();
    await node.agent.start();
    expect(await node.status('steady')).toEqual(before);

    await node.containerd.kill();
    const problems = async () =>
      (await node.health('pod-runner')).problems.filter((each) => !each.includes('crash-node'));
    await expect.poll(problems).toEqual([expect.stringContaining('start containerd')]);
    expect(await node.status('steady')).toEqual(before);
    await node.containerd.start();
    await expect.poll(problems).toEqual([]);

    await expect.poll(() => node.times('crash'), LONG).toHaveLength(3);
    const [, second, third] = node.times('crash');
    expect(third - second).toBeGreaterThan(9.9);
    await expect
      .poll(async () => (await node.status('crash')).containerStatuses[0].state.waiting?.message)
      .toContain('back-off 20s');
    expect(await node.status('steady')).toEqual(before);
    expect(node.agent.logs().match(/start containerd.*Still trying/g)).toHaveLength(1);
    node.remove('steady');
    node.remove('crash');
    await node.expectClean();
  });

  test('after a reboot, pods wait for the runtime, its network and their devices', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const widgets = await plugin(scope, node.agent.rootDir);
    node.write('gpu', {
      containers: [container('main', `${note('gpu-$WIDGET')}; ${POLITE}`, WIDGET)],
    });
    node.write('host', { hostNetwork: true });
    node.write('done', {
      restartPolicy: 'OnFailure',
      containers: [container('main', note('done'))],
    });
    await node.ready('gpu', 'host');
    await expect.poll(async () => (await node.status('done')).phase).toBe('Succeeded');

    await node.agent.kill();
    await widgets.close();
    await node.containerd.kill();
    // Some end with their parent, so the exit code says nothing.
    await run(scope, 'sh', ['-c', `kill -KILL ${shimProcesses(node.containerd.socket).join(' ')}`]);
    await node.agent.start();
    node.write('fresh');
    const waiting = async (name) => (await node.view(name))?.waiting;
    await expect
      .poll(() => waiting('fresh'))
      .toMatchObject({ message: expect.stringContaining('start containerd') });
    node.remove('fresh');
    await node.gone('fresh');

    await node.containerd.start();
    await expect
      .poll(() => node.status('host'), LONG)
      .toMatchObject({ containerStatuses: [{ restartCount: 1, ready: true }] });
    await expect
      .poll(() => waiting('gpu'), LONG)
      .toMatchObject({ message: expect.stringContaining(RESOURCE) });
    expect((await node.status('gpu')).phase).toBe('Pending');
    await plugin(scope, node.agent.rootDir);
    await node.ready('gpu');
    await expect.poll(() => node.notes('gpu')).toEqual(['gpu-w0', 'gpu-w0']);
    expect(node.times('done')).toHaveLength(1);
    for (const name of ['gpu', 'host', 'done']) node.remove(name);
    await node.expectClean();
  });

  test('only host-network pods start while the runtime has no network', async () => {
    await using scope = testScope();
    const machine = await startMachine(scope);
    const directory = dirname(machine.containerd.socket);
    const inPlace = join(directory, 'cni/10-lab.conflist');
    const network = readFileSync(inPlace);
    await machine.containerd.stop();
    rmSync(inPlace);
    await machine.containerd.start();
    const node = await startNode(scope, { machine });
    node.write('host', { hostNetwork: true });
    node.write('own');
    await node.ready('host');
    expect((await node.view('own')).waiting.reason).toBe('NetworkNotReady');
    writeFileSync(inPlace, network);
    await node.ready('own');
    node.remove('own');
    node.remove('host');
    await node.expectClean();
  });

  test("orphans get their hook and grace, lost records are made anew, and others' pods stay", async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const exits = node.recordExits(scope);
    const orphan = (name) => ({
      terminationGracePeriodSeconds: 7,
      containers: [
        container('main', stubborn(name), { lifecycle: { preStop: exec(note(`${name}-hook`)) } }),
      ],
    });
    node.write('stored', orphan('stored'));
    node.write('unstored', orphan('unstored'));
    node.write('kept');
    await node.ready('stored', 'unstored', 'kept');
    await node.up('stored', 'unstored');
    const ids = {};
    for (const name of ['stored', 'unstored', 'kept']) ids[name] = await node.containerId(name);
    const recordOf = async (name) =>
      join(node.agent.rootDir, 'caulk/pod-runner', `run-${(await node.view(name)).run}.json`);
    const [unstored, kept] = [await recordOf('unstored'), await recordOf('kept')];
    const labels = { 'io.kubernetes.pod.uid': 'theirs', 'io.kubernetes.pod.name': 'theirs-node' };
    const config = PodSandboxConfig.fromPartial({
      metadata: { name: 'theirs-node', namespace: 'default', uid: 'theirs' },
      labels: { ...labels, 'io.caulk.agent': 'another', 'io.caulk.run': '1' },
      linux: { securityContext: { namespaceOptions: { network: 2 } } },
    });
    const { podSandboxId } = await node.runtime.call('runPodSandbox', {
      config,
      runtimeHandler: '',
    });

    await node.agent.kill();
    node.remove('stored');
    node.remove('unstored');
    rmSync(unstored);
    writeFileSync(kept, '{"version":1,"da');
    await node.agent.start();

    for (const name of ['stored', 'unstored']) {
      await expect.poll(() => exits.has(ids[name]), LONG).toBe(true);
      expect(node.notes(name)).toEqual([`${name}-up`, `${name}-hook`, `${name}-term`]);
      await expect.poll(() => node.events(name, 'pod-stopping')).toHaveLength(1);
      expect(exits.get(ids[name]) - node.times(`${name}-hook`)[0]).toBeGreaterThan(2.5);
    }
    expect(await node.events('unstored', 'pod-stopping')).toMatchObject([{ reason: 'Orphaned' }]);
    await node.ready('kept');
    expect(await node.containerId('kept')).toBe(ids.kept);
    node.remove('kept');
    await node.gone('stored', 'unstored', 'kept');
    expect(await node.sandboxes()).toMatchObject([
      { id: podSandboxId, state: PodSandboxState.SANDBOX_READY },
    ]);
  });
});

describeWith(['containerd', 'nats-server', 'kubelet'], 'taking over', () => {
  test("a stopped kubelet's pod that was edited ends gracefully, and its copy gets its device and port", async () => {
    await using scope = testScope();
    const machine = await startMachine(scope);
    const kubelet = await startKubelet(scope, { containerd: machine.containerd });
    const { rootDir, manifestDir } = kubelet;
    const widgets = await plugin(scope, rootDir);
    await widgets.ready();
    const script = `trap '${note('app-term')}; sleep 1; ${note('app-exit')}; exit 0' TERM; ${note('app-got-$WIDGET')}; sleep 9999 & wait`;
    const more = {
      ...WIDGET,
      ports: [{ containerPort: 80, hostPort: 8080 }],
      lifecycle: { preStop: exec(note('app-hook')) },
    };
    kubelet.writeManifest('other.json', machine.manifest('other', {}));
    await expect.poll(() => machine.containers('other'), LONG).toMatchObject([{ state: 1 }]);
    kubelet.writeManifest(
      'app.json',
      machine.manifest('app', { containers: [container('main', script, more)] }),
    );
    await expect.poll(() => machine.notes('app'), LONG).toEqual(['app-got-w0']);
    await expect.poll(() => machine.containers('app'), LONG).toMatchObject([{ state: 1 }]);
    await kubelet.stop();
    kubelet.removeManifest('other.json');
    kubelet.writeManifest(
      'app.json',
      machine.manifest(
        'app',
        { containers: [container('main', script, more)] },
        { labels: { edited: 'since' } },
      ),
    );

    const kubeletConfig = labKubeletConfig();
    {
      await using elsewhere = scope.child('elsewhere');
      const stranger = await startNode(elsewhere, { machine, manifestDir, kubeletConfig });
      await expect.poll(async () => (await stranger.view('app'))?.waiting.reason).toBe('NameInUse');
    }
    expect(machine.notes('app')).toEqual(['app-got-w0']);

    const node = await startNode(scope, { machine, rootDir, manifestDir, kubeletConfig });
    await expect
      .poll(() => node.notes('app'), LONG)
      .toEqual(['app-got-w0', 'app-hook', 'app-term', 'app-exit', 'app-got-w0']);
    await expect
      .poll(() => node.sandboxes('app'))
      .toMatchObject([{ labels: { 'io.caulk.run': expect.any(String) } }]);
    expect(await node.containers('other')).toMatchObject([{ state: 1 }]);
  });
});
