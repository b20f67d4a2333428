import { chmodSync, existsSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import {
  caulkCommand,
  describeWith,
  labKubeletConfig,
  program,
  spawnOwned,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, eventually, linesOf, pod } from '../cluster/support.js';
import { DROP_IN_DIR, MANIFEST_DIR, NEEDS, startSystemdNode, writeFile } from './machine.js';

const CONFIG = '/etc/kubernetes/kubelet config.json';

async function startKubeletNode(scope) {
  const node = await startSystemdNode(scope);
  const journal = join(tempDir(scope), 'journal');
  const paths = { staticPodPath: MANIFEST_DIR, containerRuntimeEndpoint: node.containerd.endpoint };
  writeFile(CONFIG, JSON.stringify(labKubeletConfig({ ...paths, volumePluginDir: '/run/flex' })));
  writeFile(
    `${DROP_IN_DIR}/99-site.conf`,
    `[Service]\nEnvironment=MORE=--v=1\nExecStart=\nExecStart=${program('kubelet')} \\\n# why\n  "--config=${CONFIG}" $MORE\n`,
  );
  const note = (what) => `echo $(hostname) ${what} >>/journal`;
  const write = (name, version = '1') => {
    const script = `trap '${note('exit')}; exit 0' TERM; echo ${version} >>/scratch/starts; ${note('up')}; sleep 9999 & wait`;
    const volumeMounts = [
      { name: 'journal', mountPath: '/journal' },
      { name: 'scratch', mountPath: '/scratch' },
    ];
    const volumes = [
      { name: 'journal', hostPath: { path: journal, type: 'FileOrCreate' } },
      { name: 'scratch', emptyDir: {} },
    ];
    const lifecycle = { preStop: { exec: { command: ['sh', '-c', note('hook')] } } };
    const manifest = pod(name, {
      containers: [container(script, { volumeMounts, lifecycle })],
      volumes,
    });
    writeFile(`${MANIFEST_DIR}/.draft`, JSON.stringify(manifest));
    renameSync(`${MANIFEST_DIR}/.draft`, `${MANIFEST_DIR}/${name}.json`);
  };
  const storyOf = (name) =>
    linesOf(journal)
      .flatMap((line) => (line.startsWith(`${name}-node `) ? line.split(' ')[1] : []))
      .join(' ');
  const find = async (name) => {
    const [, uid, id] =
      (await node.running()).find((each) => each.startsWith(`${name}-node `))?.split(' ') ?? [];
    return { uid, id };
  };
  const startsOf = (uid) =>
    linesOf(`/var/lib/kubelet/pods/${uid}/volumes/kubernetes.io~empty-dir/scratch/starts`);
  return { ...node, write, storyOf, find, startsOf };
}

describeWith(NEEDS, 'caulk switch', () => {
  test("keeps a kubelet's static pods both ways, and never runs one twice", async () => {
    await using scope = testScope();
    const node = await startKubeletNode(scope);
    expect((await node.caulk('switch')).stderr).toContain('kubelet.service is not running');
    expect((await node.caulk('switch', '--back')).stderr).toContain('nothing to return from');
    for (const name of ['kept', 'touched']) node.write(name);
    await node.systemctl('daemon-reload');
    await node.systemctl('start', 'kubelet');
    await eventually(() => ['kept', 'touched'].map(node.storyOf)).toEqual(['up', 'up']);
    const kept = await node.find('kept');

    // The kubelet may not have seen it yet, so it cannot be told from an edit.
    chmodSync(`${MANIFEST_DIR}/touched.json`, 0o600);
    expect(await node.caulk('switch')).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(
        /ok +pod default\/kept-node .*\nrestart +pod default\/touched-node/,
      ),
      stderr: expect.stringContaining('--allow-restarts'),
    });
    writeFile(`${MANIFEST_DIR}/broken.yaml`, 'kind: Pod\n  x: [');
    expect(await node.caulk('switch', '--allow-restarts')).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/fail +manifest .*broken.yaml/),
    });
    rmSync(`${MANIFEST_DIR}/broken.yaml`);
    expect(await node.caulk('switch', '--allow-restarts', '--dry-run')).toMatchObject({ code: 0 });
    expect(await node.agent()).toBe('kubelet');

    expect(await node.caulk('switch', '--allow-restarts')).toMatchObject({ code: 0 });
    expect(await node.agent()).toBe('caulk');
    await eventually(() => node.storyOf('touched')).toBe('up hook exit up');
    expect(await node.find('kept')).toEqual(kept);
    expect((await node.caulk('switch')).stderr).toContain('Caulk already');

    // It is Caulk's to restart now, through a restart of the agent too, and keeps its UID and data.
    await node.systemctl('restart', 'kubelet');
    await node.runtime.call('stopContainer', { containerId: kept.id, timeout: 10n });
    await eventually(() => node.startsOf(kept.uid)).toEqual(['1', '1']);
    const restarted = await node.find('kept');

    expect(await node.caulk('switch', '--back')).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/restart +pod default\/touched-node/),
    });
    expect(await node.caulk('switch', '--back', '--allow-restarts')).toMatchObject({ code: 0 });
    expect(await node.agent()).toBe('kubelet');
    await eventually(() => node.storyOf('touched')).toBe('up hook exit up hook exit up');
    expect(await node.find('kept')).toEqual(restarted);

    // Caulk's records are stale now: the kubelet has its own copy of one, and a new sandbox for the other.
    const { items } = await node.runtime.call('listPodSandbox', { filter: undefined });
    await node.runtime.call('stopPodSandbox', {
      podSandboxId: items.find(({ metadata }) => metadata.uid === kept.uid).id,
    });
    await eventually(() => node.startsOf(kept.uid)).toEqual(['1', '1', '1']);
    const containers = await node.running();
    expect(await node.caulk('switch')).toMatchObject({ code: 0 });
    const pods = async () =>
      JSON.parse((await node.caulk('pods', '-o', 'json')).stdout).pods.map(({ pod }) =>
        pod.status.containerStatuses[0].containerID.replace('containerd://', ''),
      );
    await eventually(pods).toEqual(containers.map((each) => each.split(' ')[2]));
    expect(await node.running()).toEqual(containers);

    node.write('kept', '2');
    await eventually(async () => node.startsOf((await node.find('kept')).uid)).toEqual(['2']);
    await eventually(() => existsSync(`/var/lib/kubelet/pods/${kept.uid}`)).toBe(false);
    for (const name of ['kept', 'touched']) rmSync(`${MANIFEST_DIR}/${name}.json`);
    await eventually(pods).toEqual([]);
    expect((await node.caulk('leaks')).stdout).toBe('No leaks.\n');
  });

  test('returns to the old agent if the new one is not healthy in time, or at Ctrl-C', async () => {
    await using scope = testScope();
    const node = await startKubeletNode(scope);
    node.write('kept');
    await node.systemctl('daemon-reload');
    await node.systemctl('start', 'kubelet');
    await eventually(() => node.storyOf('kept')).toBe('up');
    const containers = await node.running();
    const expectAgent = async (name) => {
      expect(await node.agent()).toBe(name);
      expect(existsSync(`${DROP_IN_DIR}/zz-caulk.conf`)).toBe(name === 'caulk');
      expect(await node.running()).toEqual(containers);
    };

    // A broker that passes the check, and does not start.
    writeFile('/etc/caulk/caulk.env', 'CAULK_NATS_SERVER=/bin/false\n');
    expect(await node.caulk('switch', '--timeout', '3s')).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/Caulk is not healthy .*, and the kubelet/),
    });
    await expectAgent('kubelet');
    await using switching = scope.child('switch');
    const interrupted = spawnOwned(switching, caulkCommand(), ['switch'], { env: node.env });
    await interrupted.waitForOutput('Starting Caulk');
    interrupted.child.kill('SIGINT');
    expect(await interrupted.exited).toMatchObject({ code: 1 });
    expect(interrupted.stderr()).toContain('interrupted, and the kubelet runs the node again');
    await expectAgent('kubelet');

    rmSync('/etc/caulk/caulk.env');
    expect(await node.caulk('switch')).toMatchObject({ code: 0 });
    const site = `${DROP_IN_DIR}/99-site.conf`;
    writeFile(site, readFileSync(site, 'utf8').replace('$MORE', '--no-such-flag'));
    expect(await node.caulk('switch', '--back', '--timeout', '3s')).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/the kubelet is not healthy .*, and Caulk/),
    });
    await expectAgent('caulk');
    rmSync(`${MANIFEST_DIR}/kept.json`);
    await eventually(() => node.storyOf('kept')).toBe('up hook exit');
    await eventually(async () => (await node.caulk('leaks')).stdout).toBe('No leaks.\n');
  });
});
