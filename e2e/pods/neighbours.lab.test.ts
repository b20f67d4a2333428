import { chmodSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startDevicePlugin } from '@caulk/plugin-kit';
import { testScope } from '@caulk/scope/testing';
import { describeWith, NODE_IP, startKubelet } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, note, POLITE, startMachine, startNode } from './node.js';

const PATIENT = { timeout: 60_000, interval: 200 };
const RESOURCE = 'example.com/widget';
const problemsOf = async ({ agent }) =>
  JSON.parse((await agent.caulk('status', '-o', 'json')).stdout).problems.map(
    ({ message }) => message,
  );

describeWith(['containerd', 'nats-server', 'kubelet'], 'what a pod depends on', () => {
  test("podIP has the node's first family, and a host port that no plugin maps is a problem", async () => {
    await using scope = testScope();
    const ranges = ['10.88.0.0/16', 'fd00:88::/64', '10.89.0.0/16'].map((subnet) => [{ subnet }]);
    const plugins = [{ type: 'bridge', bridge: 'dual0', ipam: { type: 'host-local', ranges } }];
    const machine = await startMachine(scope, { withoutCni: true });
    writeFileSync(
      join(machine.containerd.cniDir, '10-dual.conflist'),
      JSON.stringify({ cniVersion: '1.0.0', name: 'dual', plugins }),
    );
    const node = await startNode(scope, { machine, args: ['--node-ip', `fd00::1,${NODE_IP}`] });
    const env = ['podIP', 'podIPs'].map((name) => ({
      name,
      valueFrom: { fieldRef: { fieldPath: `status.${name}` } },
    }));
    const ports = [{ containerPort: 80, hostPort: 8080 }];
    node.write('dual', {
      containers: [container('main', `${note('ips=$podIP/$podIPs')}; ${POLITE}`, { env, ports })],
    });
    await node.ready('dual');
    const { podIP, podIPs } = await node.status('dual');
    expect(podIP).toMatch(/^fd00:88::/);
    expect(podIPs).toEqual([{ ip: podIP }, { ip: expect.stringMatching(/^10\.88\./) }]);
    await expect.poll(() => node.notes('ips')).toEqual([`ips=${podIP}/${podIP},${podIPs[1].ip}`]);

    await expect
      .poll(() => problemsOf(node), PATIENT)
      .toEqual([expect.stringMatching(/dual-node: host port 8080 leads nowhere.*add portmap/)]);
    const doctor = await node.agent.caulk(
      'doctor',
      '--container-runtime-endpoint',
      machine.containerd.endpoint,
    );
    expect(doctor.stdout).toMatch(/drops each hostPort/);
    node.remove('dual');
    await node.expectClean();
    expect(await problemsOf(node)).toEqual([]);
  });

  test('a device that is gone is a problem, and its container gets another at its next start', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const plugin = await startDevicePlugin(scope, {
      resourceName: RESOURCE,
      devices: ['a', 'b'],
      rootDir: node.agent.rootDir,
      allocate: (ids) => ({ envs: { WIDGETS: ids.toSorted().join() } }),
    });
    const resources = { limits: { [RESOURCE]: 2 } };
    node.write('user', {
      containers: [container('main', `${note('got-$WIDGETS')}; ${POLITE}`, { resources })],
    });
    await node.ready('user');
    await expect.poll(() => node.notes('got')).toEqual(['got-a,b']);
    expect(await problemsOf(node)).toEqual([]);

    plugin.setDevices(['b']);
    await expect
      .poll(() => problemsOf(node), PATIENT)
      .toEqual([
        expect.stringMatching(
          /device "a" of example.com\/widget, which pod default\/user-node holds, is gone/,
        ),
      ]);
    await node.runtime.call('stopContainer', {
      containerId: await node.containerId('user'),
      timeout: 0n,
    });
    await expect
      .poll(async () => (await node.view('user')).waiting?.message, PATIENT)
      .toContain('"a" of example.com/widget is gone');
    plugin.setDevices(['b', 'c']);
    await expect.poll(() => node.notes('got'), PATIENT).toEqual(['got-a,b', 'got-b,c']);
    await expect.poll(() => problemsOf(node), PATIENT).toEqual([]);
    const { devices } = JSON.parse((await node.agent.caulk('devices', '-o', 'json')).stdout);
    expect(devices.map(({ id, holder }) => `${id} ${holder?.name}`)).toEqual([
      'b user-node',
      'c user-node',
    ]);
    node.remove('user');
    await node.expectClean();
  });

  test('a copy of a static pod that a kubelet started while Caulk was down is stopped', async () => {
    await using scope = testScope();
    const rootDir = '/var/lib/kubelet';
    const node = await startNode(scope, { rootDir });
    const script = `trap '${note('copy-exit')}; exit 0' TERM; ${note('copy-up')}; sleep 9999 & wait`;
    node.write('twin', { containers: [container('main', script)] });
    await node.ready('twin');
    const { uid } = (await node.view('twin')).pod.metadata;
    await node.agent.stop();
    const kubelet = await startKubelet(scope, {
      containerd: node.containerd,
      rootDir,
      manifestDir: node.agent.manifestDir,
    });
    await expect.poll(() => node.times('copy-up'), PATIENT).toHaveLength(2);
    await kubelet.kill();
    // Or its copy would be adopted, had the kubelet been quick enough to stop Caulk's.
    chmodSync(join(node.agent.manifestDir, 'twin.json'), 0o600);
    await node.agent.start();

    const running = async () =>
      (await node.containers('twin'))
        .filter(({ state }) => state === 1)
        .map(({ labels }) => labels['io.kubernetes.pod.uid']);
    await expect.poll(running, PATIENT).toEqual([uid]);
    await expect
      .poll(() => node.events('twin', 'pod-terminated'))
      .toMatchObject([{ reason: 'TakenOver' }]);
    node.remove('twin');
    await node.expectClean();
  });
});
