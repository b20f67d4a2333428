import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { KubeClient } from '@caulk/kube-api';
import { runProbe } from '@caulk/pod-actions';
import { ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { coverFile, describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, POLITE, startNode } from './node.js';

const PATIENT = { timeout: 60_000, interval: 100 };
const HOSTS = '127.0.0.1 localhost\n127.0.0.1 box Alias # commented\n';
const NO_SUCH_NAME = 3;
const TYPE_BY_LENGTH = { 4: 1, 16: 28 };

/** The sandbox's name server. It has an address, as bytes, for each of `records`, or never answers. */
async function startNameServer(scope, { options = '', hosts = HOSTS, records = undefined }) {
  coverFile(scope, '/etc/resolv.conf', `nameserver 127.0.0.1\n${options}\n`);
  coverFile(scope, '/etc/hosts', hosts);
  const asked = [];
  const server = createSocket('udp4', (query, { port, address }) => {
    const labels = [];
    let end = 12;
    for (; query[end] > 0; end += query[end] + 1) {
      labels.push(query.toString('latin1', end + 1, end + 1 + query[end]));
    }
    const [name, type] = [labels.join('.').toLowerCase(), query.readUInt16BE(end + 1)];
    asked.push(name);
    if (!records) return;
    const bytes = records[name];
    const found = TYPE_BY_LENGTH[bytes?.length] === type;
    const header = [0x81, 0x80 | (bytes ? 0 : NO_SUCH_NAME), 0, 1, 0, Number(found), 0, 0, 0, 0];
    const answer = found ? [0xc0, 12, 0, type, 0, 1, 0, 0, 0, 0, 0, bytes.length, ...bytes] : [];
    const reply = [...query.subarray(0, 2), ...header, ...query.subarray(12, end + 5), ...answer];
    server.send(Buffer.from(reply), port, address);
  });
  scope.defer(() => once(server.close(), 'close'));
  await once(server.bind(53, '127.0.0.1'), 'listening');
  return asked;
}

async function startWebServer(scope, host) {
  const paths = [];
  const server = createServer(({ url }, response) => {
    paths.push(url);
    response.writeHead(url === '/moved' ? 302 : 200, { location: '/health' }).end();
  });
  await once(ownServer(scope, server).listen(0, host), 'listening');
  return { port: server.address().port, paths };
}

describeWith(['containerd', 'nats-server'], 'names', () => {
  test('a silent name server fails the probes that need it, and no others', async () => {
    await using scope = testScope();
    const asked = await startNameServer(scope, {});
    const { port, paths } = await startWebServer(scope, '127.0.0.1');
    const node = await startNode(scope);
    const livenessProbe = {
      httpGet: { host: 'localhost', port, path: '/moved' },
      periodSeconds: 1,
      timeoutSeconds: 2,
      failureThreshold: 2,
    };
    node.write('neighbour', { containers: [container('main', POLITE, { livenessProbe })] });
    await node.ready('neighbour');
    const id = await node.containerId('neighbour');

    const at = (kind) => ({ host: `${kind}.example`, port });
    const probed = (name, action) =>
      container(name, POLITE, { readinessProbe: { ...action, periodSeconds: 1 } });
    node.write('asker', {
      containers: [
        probed('http', { httpGet: at('http') }),
        probed('https', { httpGet: { ...at('https'), scheme: 'HTTPS' } }),
        probed('tcp', { tcpSocket: at('tcp') }),
        ...['one', 'two'].map((name) =>
          container(name, POLITE, { lifecycle: { preStop: { httpGet: at(name) } } }),
        ),
      ],
      terminationGracePeriodSeconds: 6,
    });
    const expectUntouched = async () => {
      const enough = paths.length + 8;
      const restarted = async () => (await node.containerId('neighbour')) !== id;
      await expect.poll(async () => paths.length >= enough || restarted(), PATIENT).toBe(true);
      expect(await node.events('neighbour', 'container-stopping')).toEqual([]);
      expect(await node.containerId('neighbour')).toBe(id);
    };
    const started = async () =>
      (await node.status('asker'))?.containerStatuses.every((each) => each.started);
    await expect.poll(started, PATIENT).toBe(true);
    await expectUntouched();
    expect(await node.isReady('asker')).toBe(false);
    node.remove('asker');
    await expectUntouched();
    expect(new Set(asked)).toEqual(
      new Set(['http', 'https', 'tcp', 'one', 'two'].map((kind) => `${kind}.example`)),
    );
    node.remove('neighbour');
    await node.expectClean();
  });

  test("a probe's host is looked up in the hosts file, then by search domains and ndots", async () => {
    await using scope = testScope();
    const [v4, v6] = [
      [127, 0, 0, 1],
      [...Array(15).fill(0), 1],
    ];
    const asked = await startNameServer(scope, {
      options: 'search one.test two.test\noptions ndots:2',
      hosts: '127.0.0.1 box Alias # commented\n',
      records: { 'web.two.test': v4, 'a.b.c': v4, 'six.one.test': v6 },
    });
    const { port } = await startWebServer(scope, '::');
    const probe = async (host) => {
      asked.length = 0;
      const tcp = { tcpSocket: { host, port }, timeoutSeconds: 10 };
      const { message } = await runProbe(scope, tcp, { ports: [] });
      return [message, ...new Set(asked)];
    };
    const unknown = expect.stringContaining('no such host');
    expect(await probe('aliaS')).toEqual(['']);
    expect(await probe('localhost')).toEqual(['']);
    expect(await probe('web')).toEqual(['', 'web.one.test', 'web.two.test']);
    expect(await probe('six')).toEqual(['', 'six.one.test']);
    expect(await probe('a.b.c')).toEqual(['', 'a.b.c']);
    expect(await probe('a.b')).toEqual([unknown, 'a.b.one.test', 'a.b.two.test', 'a.b']);
    expect(await probe('commented.')).toEqual([unknown, 'commented']);
  });

  test("calls that wait for the API server's name leave room for other names", async () => {
    await using scope = testScope();
    const asked = await startNameServer(scope, { options: 'options timeout:3 attempts:1' });
    const clientOf = (server) => new KubeClient(scope, async () => ({ server, files: [] }));
    const client = clientOf('https://api.example');
    let failed = 0;
    const calls = [1, 2, 3, 4].map(() => client.get(scope, '/').catch(() => failed++));
    await expect.poll(() => asked).toContain('api.example');
    await expect(clientOf('https://localhost:1').get(scope, '/')).rejects.toThrow('ECONNREFUSED');
    expect(failed).toBe(0);
    await Promise.all(calls);
    expect(client.failure).toContain('EAI_AGAIN');
  });
});
