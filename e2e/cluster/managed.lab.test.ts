import { X509Certificate } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fieldIs, listAndWatch, readKubeconfig } from '@caulk/kube-api';
import { testScope } from '@caulk/scope/testing';
import { clusterKubeletConfig, joinNode, startControlPlane } from '@caulk/tools/cluster';
import { describeWith, NODE_IP, startContainerd, startKubelet } from '@caulk/tools/lab';
import { afterEach, expect, test } from 'vitest';
import {
  connectionsOf,
  execKubeconfig,
  LEASE,
  pendingRequest,
  podWithObjects,
  REQUESTS,
  servedCertificate,
  servingRequests,
  startForwardProxy,
} from './managed.js';
import { admin, eventually, isReady, NEEDS, pod, PODS, shared } from './support.js';

const NODE = '/api/v1/nodes/node';

/** All of a Node but what any agent's restart changes, and the agent's version. */
function lasting({ metadata: { labels, annotations }, spec, status }) {
  const { kubeletVersion, ...nodeInfo } = status.nodeInfo;
  const conditions = status.conditions.map(({ lastHeartbeatTime, ...rest }) => rest);
  return { labels, annotations, spec, status: { ...status, nodeInfo, conditions } };
}

describeWith([...NEEDS, 'kubelet'], 'a managed node', () => {
  const lab = shared(async (scope) => {
    const [plane, containerd] = await Promise.all([
      startControlPlane(scope),
      startContainerd(scope),
    ]);
    return { plane, containerd, ...admin(scope, plane) };
  });
  const metric = async (name) => {
    const page = await lab.kubectl(`get --raw ${NODE}/proxy/metrics`);
    return Number(
      page
        .split('\n')
        .find((line) => line.startsWith(name))
        ?.split(' ')
        .at(-1),
    );
  };

  afterEach(async () => {
    for (const path of [NODE, REQUESTS]) await lab.remove(path);
  });

  test('has one connection for all its watches, and more only past the limit of streams', async () => {
    await using scope = testScope();
    await lab.create('/api/v1/nodes', { metadata: { name: 'node' } });
    const { agent } = await joinNode(scope, lab.plane, {
      containerd: lab.containerd,
      config: { registerNode: false, nodeLeaseDurationSeconds: 4, nodeStatusMaxImages: 1 },
      args: ['--node-labels=rack=7'],
    });
    await lab.nodeIsReady();
    const { metadata, status } = await lab.getNode();
    expect(metadata.labels).toMatchObject({ 'kubernetes.io/os': 'linux' });
    expect(metadata.labels).not.toHaveProperty('rack');
    expect(status.images).toHaveLength(1);
    const watches = async () => {
      const lines = (await lab.kubectl('get --raw /metrics')).matchAll(
        /^apiserver_longrunning_requests\{.*resource="(?:configmaps|secrets)",scope="resource".* (\d+)$/gm,
      );
      return [...lines].reduce((sum, [, count]) => sum + Number(count), 0);
    };
    const idle = await watches();
    const connections = () => connectionsOf(agent.pid, 6443);
    const first = connections();
    expect(first).toHaveLength(1);

    await lab.create(PODS, await podWithObjects(lab, 'some', 60));
    await eventually(watches).toBeGreaterThanOrEqual(idle + 60);
    expect(connections()).toEqual(first);

    // The server allows 100 streams on a connection.
    await lab.create(PODS, await podWithObjects(lab, 'many', 150));
    await eventually(watches).toBeGreaterThanOrEqual(idle + 210);
    await lab.ready('many');
    expect(connections()).toHaveLength(3);
    const { renewTime } = (await lab.get(LEASE)).spec;
    await lab.patch('/api/v1/namespaces/default/configmaps/many-148', { data: { 148: 'new' } });
    await eventually(() => lab.kubectl('exec many -- cat /objects/148')).toBe('new');
    await eventually(async () => (await lab.get(LEASE)).spec.renewTime).not.toBe(renewTime);

    await lab.remove(PODS);
    await eventually(() => lab.podsOf()).toEqual([]);
    await eventually(connections).toEqual(first);
    const host = `host="${NODE_IP}:6443"`;
    expect(
      await metric(`rest_client_requests_total{code="200",${host},method="GET"}`),
    ).toBeGreaterThan(420);
    expect(
      await metric(`rest_client_request_duration_seconds_count{${host},verb="PUT"}`),
    ).toBeGreaterThan(0);
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');
  });

  test("joins by an exec plugin and a proxy, and serves a certificate for the cloud's addresses", async () => {
    await using scope = testScope();
    const proxy = await startForwardProxy(scope);
    const { cert, key } = await readKubeconfig(await lab.plane.nodeKubeconfig('node'));
    const plugin = execKubeconfig(scope, lab.plane);
    plugin.give({ clientCertificateData: cert, clientKeyData: key });
    const { agent } = await joinNode(scope, lab.plane, {
      containerd: lab.containerd,
      kubeconfig: plugin.path,
      split: true,
      env: { HTTPS_PROXY: proxy.url, NO_PROXY: '' },
      args: ['--cloud-provider=external', '--rotate-server-certificates'],
    });
    await lab.nodeIsReady();
    const { spec, status } = await lab.getNode();
    expect(status.addresses).toEqual([{ type: 'Hostname', address: 'node' }]);
    expect(spec.taints).toContainEqual({
      key: 'node.cloudprovider.kubernetes.io/uninitialized',
      value: 'true',
      effect: 'NoSchedule',
    });
    expect(await servingRequests(lab)).toEqual([]);
    expect((await agent.caulk('status')).stdout).toContain('waits for the Node to have an IP');

    // The cloud's controller.
    const giveAddresses = (...addresses) =>
      lab.patch(`${NODE}/status`, { status: { addresses: [...addresses, { $patch: 'replace' }] } });
    const internal = { type: 'InternalIP', address: NODE_IP };
    await giveAddresses(internal, { type: 'InternalDNS', address: 'node.cloud' });
    await lab.kubectl(`certificate deny ${await pendingRequest(lab)}`);
    await eventually(() => metric('kubelet_server_expiration_renew_errors')).toBe(1);
    expect(await servedCertificate(scope, lab.plane)).toBeUndefined();
    await lab.kubectl(`certificate approve ${await pendingRequest(lab)}`);
    const names = async (asked?) =>
      (await servedCertificate(scope, lab.plane, asked))?.subjectAltName;
    await eventually(names).toBe(`DNS:node.cloud, IP Address:${NODE_IP}`);
    expect(await metric('kubelet_certificate_manager_server_ttl_seconds')).toBeCloseTo(86_400, -3);

    // A request that is still open gives way to one for the newer addresses.
    await giveAddresses(internal);
    await giveAddresses(internal, { type: 'ExternalDNS', address: 'passing.cloud' });
    const outdated = await pendingRequest(lab);
    const last = [
      { type: 'InternalIP', address: 'fd00::7' },
      internal,
      { type: 'Hostname', address: 'node' },
    ];
    await giveAddresses(...last);
    await lab.kubectl(`certificate approve ${await pendingRequest(lab, [outdated])}`);
    await eventually(() => names('node')).toBe(
      `DNS:node, IP Address:${NODE_IP}, IP Address:FD00:0:0:0:0:0:0:7`,
    );
    expect((await agent.kubectl('get', 'pods')).code).toBe(0);

    await lab.create(
      PODS,
      pod('host', { nodeName: 'node', hostNetwork: true, terminationGracePeriodSeconds: 1 }),
    );
    expect((await lab.ready('host')).status).toMatchObject({
      hostIPs: [{ ip: 'fd00::7' }, { ip: NODE_IP }],
      podIP: 'fd00::7',
    });
    await lab.remove(`${PODS}/host`);
    await lab.gone('host');
    expect((await lab.getNode()).status.addresses).toEqual(last);
    expect(proxy.asked).toEqual([`${NODE_IP}:6443`]);
  });

  test('swaps with a kubelet, and neither the Node nor its serving certificate changes', async () => {
    await using scope = testScope();
    const { containerd } = lab;
    const config = { serverTLSBootstrap: true, systemReserved: { cpu: '100m', memory: '64Mi' } };
    const args = ['--node-labels=rack=7', `--node-ip=${NODE_IP}`, '--cloud-provider=external'];
    const kubelet = await startKubelet(scope, {
      containerd,
      config: clusterKubeletConfig(lab.plane, { ...config, nodeStatusUpdateFrequency: '1s' }),
      args: [args[0], args[2], `--kubeconfig=${await lab.plane.nodeKubeconfig('node')}`],
    });
    const served = async () => (await servedCertificate(scope, lab.plane))?.serialNumber;
    const isSettled = (node) =>
      isReady(node) && node.status.images && node.spec.podCIDR && node.spec.taints.length === 1;
    await lab.kubectl(`certificate approve ${await pendingRequest(lab)}`);
    await eventually(served).toBeDefined();
    await eventually(lab.getNode).toSatisfy(isSettled);
    const [before, kubelets] = [lasting(await lab.getNode()), await served()];
    await kubelet.stop();

    const watcher = scope.child('watcher');
    const seen = [];
    listAndWatch(watcher, lab.plane.api, {
      path: '/api/v1/nodes',
      fieldSelector: fieldIs('metadata.name', 'node'),
      onList: (nodes) => seen.push(...nodes),
      onChange: (node) => seen.push(node),
    });
    const { rootDir } = kubelet;
    const { agent } = await joinNode(scope, lab.plane, { containerd, rootDir, config, args });
    await eventually(() => seen.at(-1)?.status.nodeInfo.kubeletVersion).toContain('caulk');
    await eventually(served).toBe(kubelets);
    await agent.stop();
    await watcher.close();
    for (const node of seen) expect(lasting(node)).toEqual(before);
    expect(await servingRequests(lab)).toHaveLength(1);

    // A Node that Caulk makes is the same too, and the kubelet takes Caulk's certificate.
    await lab.remove(NODE);
    const file = join(rootDir, 'pki/kubelet-server-current.pem');
    writeFileSync(file, 'damaged');
    await agent.start();
    await lab.kubectl(`certificate approve ${await pendingRequest(lab)}`);
    await eventually(served).toBeDefined();
    await eventually(lab.getNode).toSatisfy(isSettled);
    const fresh = lasting(await lab.getNode());
    const { allocatable, conditions, ...alike } = before.status;
    expect(fresh).toMatchObject({ spec: { taints: before.spec.taints }, status: alike });
    expect([fresh.labels, fresh.annotations]).toEqual([before.labels, before.annotations]);
    await agent.stop();
    const caulks = new X509Certificate(readFileSync(file)).serialNumber;
    await kubelet.start();
    await eventually(served).toBe(caulks);
    expect(await servingRequests(lab)).toHaveLength(2);
  });
});
