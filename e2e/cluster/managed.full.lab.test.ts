import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { joinNode, startControlPlane } from '@caulk/tools/cluster';
import {
  describeWith,
  NODE_IP,
  program,
  runOk,
  spawnOwned,
  startContainerd,
  tempDir,
} from '@caulk/tools/lab';
import { afterEach, expect, test } from 'vitest';
import {
  connectionsOf,
  execKubeconfig,
  LEASE,
  pendingRequest,
  podWithObjects,
  servedCertificate,
  startForwardProxy,
} from './managed.js';
import { admin, eventually, NEEDS, PODS, shared } from './support.js';

const ACCOUNTS = '/api/v1/namespaces/default/serviceaccounts';

describeWith(NEEDS, 'a managed node, over time', () => {
  const lab = shared(async (scope) => {
    const plane = await startControlPlane(scope, { certificateLifetime: '30s' });
    return { plane, containerd: await startContainerd(scope), ...admin(scope, plane) };
  });
  const joinWith = (scope, options) =>
    joinNode(scope, lab.plane, { containerd: lab.containerd, ...options });
  const leaseIsRenewed = async () => {
    const renewedAt = async () => (await lab.get(LEASE))?.spec.renewTime;
    await eventually(renewedAt).not.toBe(await renewedAt());
  };
  const problems = async (agent) => (await agent.caulk('status')).stdout;

  afterEach(() => lab.remove('/api/v1/nodes/node'));

  test('renews both its certificates, on one connection and with no restart', async () => {
    await using scope = testScope();
    const { kubeconfig } = await lab.plane.bootstrap();
    const { agent } = await joinWith(scope, {
      kubeconfig: join(tempDir(scope), 'kubelet.conf'),
      args: [`--bootstrap-kubeconfig=${kubeconfig}`],
      config: {
        rotateCertificates: true,
        serverTLSBootstrap: true,
        kubeAPIQPS: 5,
        kubeAPIBurst: 10,
      },
    });
    const served = async () => (await servedCertificate(scope, lab.plane))?.serialNumber;
    const seen = [undefined];
    const connections = new Set();
    for (let round = 0; round < 3; round++) {
      await lab.kubectl(`certificate approve ${await pendingRequest(lab)}`);
      await eventually(served).toSatisfy((serial) => !seen.includes(serial));
      seen.push(await served());
      await eventually(() => connectionsOf(agent.pid, 6443)).toHaveLength(1);
      connections.add(connectionsOf(agent.pid, 6443)[0]);
    }
    expect(connections.size).toBeGreaterThan(1);
    const files = readdirSync(join(agent.rootDir, 'pki'));
    expect(files.filter((file) => file.startsWith('kubelet-server-2'))).toHaveLength(2);
    const page = await lab.kubectl('get --raw /api/v1/nodes/node/proxy/metrics');
    expect(page).toMatch(/^kubelet_certificate_manager_client_ttl_seconds \d\d?$/m);
    expect(page).toMatch(/^kubelet_certificate_manager_client_expiration_renew_errors 0$/m);

    // With no approval, it says what to do, and serves nothing that has expired.
    const name = await pendingRequest(lab);
    await eventually(() => problems(agent)).toContain(`kubectl certificate approve ${name}`);
    await eventually(served).toBeUndefined();
    expect((await agent.kubectl('get', 'pods')).code).toBe(0);
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
  });

  test('outlasts a dead link, a restart of the API server and a revoked token', async () => {
    await using scope = testScope();
    await lab.kubectl(
      'create clusterrolebinding robots --clusterrole=cluster-admin --group=system:serviceaccounts',
    );
    const plugin = execKubeconfig(scope, lab.plane);
    const giveTokenOf = async (name) => {
      await lab.create(ACCOUNTS, { metadata: { name } });
      plugin.give({
        token: (await lab.create(`${ACCOUNTS}/${name}/token`, { spec: {} })).status.token,
      });
    };
    const proxy = await startForwardProxy(scope);
    const { agent } = await joinWith(scope, {
      kubeconfig: plugin.path,
      env: { HTTPS_PROXY: proxy.url, NO_PROXY: '' },
      config: { registerNode: false, nodeLeaseDurationSeconds: 12 },
    });
    await eventually(() => problems(agent)).toMatch(/exec plugin cat failed: .*No such file/);
    await giveTokenOf('first');
    await eventually(() => problems(agent)).toContain('registerNode is false: create it');
    await lab.create('/api/v1/nodes', { metadata: { name: 'node' } });
    await lab.create(PODS, await podWithObjects(lab, 'reader', 120));
    await lab.ready('reader');
    const followsChange = async (value) => {
      await lab.patch('/api/v1/namespaces/default/configmaps/reader-0', { data: { 0: value } });
      const read = async () =>
        (await agent.kubectl('exec', 'reader', '--', 'cat', '/objects/0')).stdout;
      await eventually(read).toBe(value);
      await leaseIsRenewed();
      await eventually(() => connectionsOf(agent.pid, proxy.port)).toHaveLength(2);
    };
    await followsChange('before');

    proxy.silence();
    await followsChange('after a dead link');

    await lab.plane.apiServer.stop();
    await lab.plane.apiServer.start();
    await followsChange('after a restart');

    const tunnels = proxy.asked.length;
    await giveTokenOf('second');
    await lab.remove(`${ACCOUNTS}/first`);
    const page = () => lab.kubectl('get --raw /api/v1/nodes/node/proxy/metrics');
    await eventually(page).toContain('rest_client_requests_total{code="401"');
    await followsChange('after a new token');
    expect(proxy.asked.length - tunnels).toBeLessThan(3);

    await lab.remove(`${PODS}/reader`);
    await lab.gone('reader');
    await eventually(() => connectionsOf(agent.pid, proxy.port)).toHaveLength(1);
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
    expect(agent.errors()).toEqual([]);
  });

  test.each([
    ['offers only HTTP/1.1', ['--disable-http2-serving']],
    [
      'sends GOAWAY often, and allows few streams',
      ['--goaway-chance=0.02', '--http2-max-streams-per-connection=8'],
    ],
  ])('works with an API server that %s', async (_, flags) => {
    await using scope = testScope();
    const [command, ...args] = readFileSync(`/proc/${lab.plane.apiServer.pid}/cmdline`, 'utf8')
      .split('\0')
      .filter(Boolean);
    const second = spawnOwned(scope, command, [...args, '--secure-port=6444', ...flags], {
      label: 'second API server',
    });
    scope.defer(() => second.kill());
    const server = `https://${NODE_IP}:6444`;
    await eventually(
      async () => (await lab.plane.kubectl(`--server=${server}`, 'get', '--raw=/readyz')).stdout,
    ).toBe('ok');
    const { agent } = await joinWith(scope, {
      server,
      config: { nodeLeaseDurationSeconds: 4 },
    });
    const name = flags.length === 1 ? 'old' : 'leaving';
    await lab.create(PODS, await podWithObjects(lab, name, 150));
    await lab.ready(name);
    await lab.patch(`/api/v1/namespaces/default/configmaps/${name}-0`, { data: { 0: 'new' } });
    await eventually(() => lab.kubectl(`exec ${name} -- cat /objects/0`)).toBe('new');
    await leaseIsRenewed();
    expect(connectionsOf(agent.pid, 6444).length).toBeGreaterThan(flags.length === 1 ? 150 : 37);

    await lab.remove(`${PODS}/${name}`);
    await lab.gone(name);
    await eventually(() => connectionsOf(agent.pid, 6444).length).toBeLessThan(6);
    expect(await lab.kubectl('get --raw /api/v1/nodes/node/proxy/metrics')).not.toContain(
      '<error>',
    );
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
  });

  test("keeps its Node's address while DNS cannot say otherwise, and says that the machine has rebooted", async () => {
    await using scope = testScope();
    const other = '10.200.0.77';
    await runOk(scope, program('ip'), ['address', 'add', `${other}/32`, 'dev', 'lo']);
    const status = {
      addresses: [{ type: 'InternalIP', address: other }],
      nodeInfo: { bootID: 'earlier' },
    };
    await lab.create('/api/v1/nodes', { metadata: { name: 'node' }, status });
    // No name server answers in the sandbox.
    await joinWith(scope, {});
    await lab.nodeIsReady();
    expect((await lab.getNode()).status.addresses[0].address).toBe(other);
    await eventually(() => lab.eventsOf('node')).toContainEqual(
      expect.stringMatching(/^Rebooted: /),
    );
    await runOk(scope, program('ip'), ['address', 'delete', `${other}/32`, 'dev', 'lo']);
    await eventually(async () => (await lab.getNode()).status.addresses[0].address).toBe(NODE_IP);
  });
});
