import { generateKeyPairSync, X509Certificate } from 'node:crypto';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { ownSocket } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { signCertificate } from '@caulk/service/x509';
import { describeWith, tempDir } from '@caulk/tools/lab';
import { describe, expect, test, vi } from 'vitest';
import { covers, ensureCertificates, pemOf } from '../src/access/node-authority.js';
import { policyOf } from '../src/access/policy.js';
import { POD, startProxy } from './proxy.js';

// The real policy, which a test may replace to see what an API server would be asked.
vi.mock('../src/access/policy.js', { spy: true });

const DAY_MS = 86_400_000;
const SPDY = {
  Connection: 'Upgrade',
  Upgrade: 'SPDY/3.1',
  'X-Stream-Protocol-Version': 'v4.channel.k8s.io',
};

function party(commonName, organizations) {
  return {
    commonName,
    organizations,
    key: generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey,
  };
}

async function issue(use, subject, issuer, more = {}) {
  const validity = {
    notBefore: new Date(Date.now() - DAY_MS),
    notAfter: new Date(Date.now() + DAY_MS),
  };
  return {
    cert: await signCertificate({ use, subject, issuer, ...validity, ...more }),
    key: pemOf(subject.key),
  };
}

function saved(scope, content) {
  const path = join(tempDir(scope), 'file.pem');
  writeFileSync(path, content);
  return path;
}

describeWith(['nats-server'], 'access', () => {
  test('by default it is on loopback, and only its own client certificate gets in, upgrades included', async () => {
    await using scope = testScope();
    const { access, statusOf, get, stateDir } = await startProxy(scope);
    expect(access.server).toMatch(/^https:\/\/127\.0\.0\.1:/);
    expect(await statusOf('/pods')).toBe(200);
    const stranger = await issue('client', party('caulk-admin'), party('caulk-node-ca'));
    const serverPem = readFileSync(join(stateDir, 'pki/server.pem'));
    for (const credentials of [{}, stranger, { cert: serverPem, key: serverPem }]) {
      expect(await get('/pods', credentials)).toMatchObject({ status: 401, body: 'Unauthorized' });
      expect(await statusOf('/no-such-route', credentials)).toBe(401);
      expect(
        await statusOf('/exec/default/web/main?command=id&output=1', {
          ...credentials,
          headers: SPDY,
        }),
      ).toBe(401);
    }
    for (const file of ['', ...readdirSync(join(stateDir, 'pki'))]) {
      expect(statSync(join(stateDir, 'pki', file)).mode & 0o077).toBe(0);
    }
  });

  test('anonymous access never rescues a bad credential', async () => {
    await using scope = testScope();
    const { statusOf } = await startProxy(scope, { anonymousAuth: true });
    expect(await statusOf('/pods', {})).toBe(200);
    expect(await statusOf('/pods', await issue('client', party('eve'), party('other-ca')))).toBe(
      401,
    );
    expect(await statusOf('/pods', { headers: { Authorization: 'Bearer guess' } })).toBe(401);
  });

  test('the authorizer gets the user and the right, and a GET that runs a command needs create', async () => {
    await using scope = testScope();
    const asked = [];
    vi.mocked(policyOf).mockReturnValueOnce({
      anonymous: false,
      authenticateToken: async (_scope, token) =>
        token === 'good' ? { name: 'robot', groups: [] } : undefined,
      authorize: async (_scope, user, { verb, subresource }) => {
        asked.push(`${user.name} ${user.groups} ${verb} ${subresource}`);
        return verb === 'get' && subresource === 'proxy';
      },
    });
    const authority = party('cluster-ca');
    const clientCaFile = saved(scope, (await issue('authority', authority, authority)).cert);
    const { statusOf, get } = await startProxy(scope, { clientCaFile });
    const ann = await issue('client', party('ann', ['dev', 'ops']), authority);

    expect(await statusOf('/pods', ann)).toBe(200);
    expect(await statusOf('/metrics', { headers: { Authorization: 'Bearer good' } })).toBe(403);
    expect(asked).toEqual([
      'ann dev,ops,system:authenticated get pods',
      'ann dev,ops,system:authenticated get proxy',
      'robot system:authenticated get metrics',
    ]);
    const api = '/api/v1/namespaces/default/pods/web';
    for (const path of [
      '/exec/default/web/main',
      '/attach/default/web/main',
      '/portForward/default/web',
      `${api}/exec`,
      `${api}/attach`,
      `${api}/portforward`,
    ]) {
      const { status, body } = await get(path, { ...ann, headers: SPDY });
      expect(status).toBe(403);
      expect(body).toContain(
        'Forbidden (user=ann, verb=create, resource=nodes, subresource(s)=[proxy])',
      );
    }
    const expired = await issue('client', party('ann'), authority, {
      notAfter: new Date(Date.now() - 5_000),
    });
    expect(await statusOf('/pods', expired)).toBe(401);
  });

  test('its certificates renew before they expire, with no restart', async () => {
    await using scope = testScope();
    const { get, admin } = await startProxy(scope, { certificateLifetimeMs: 6_000 });
    const firstClient = String(admin().cert);
    const { expires } = await get('/pods');
    await expect.poll(async () => (await get('/pods')).expires).toBeGreaterThan(expires);
    expect(String(admin().cert)).not.toBe(firstClient);
    expect((await get('/pods')).status).toBe(200);
  });

  test("the user's certificate is served with the TLS settings, and is read again when it changes", async () => {
    await using scope = testScope();
    const server = party('node');
    const hosts = ['node.example'];
    const first = await issue('server', server, server, { hosts });
    const tlsCertFile = saved(scope, first.cert + first.key);
    const { access, admin, get, statusOf } = await startProxy(scope, {
      tlsCertFile,
      tlsPrivateKeyFile: tlsCertFile,
      tlsCipherSuites: [
        'TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384',
        'TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256',
      ],
      certificateLifetimeMs: 10_000,
    });
    expect(access).toMatchObject({ serverName: 'node.example', authority: first.cert });
    const using = (ciphers) => ({
      ...admin(),
      rejectUnauthorized: false,
      maxVersion: 'TLSv1.2',
      ciphers,
    });
    expect(await statusOf('/pods', using('ECDHE-ECDSA-AES256-GCM-SHA384'))).toBe(200);
    await expect(get('/pods', using('ECDHE-ECDSA-AES128-GCM-SHA256'))).rejects.toThrow(
      'handshake failure',
    );
    const notAfter = new Date('2060-01-01');
    writeFileSync(
      tlsCertFile,
      (await issue('server', server, server, { hosts, notAfter })).cert + first.key,
    );
    await expect.poll(async () => (await get('/pods', using())).expires).toBe(notAfter.getTime());
  });

  test('tlsMinVersion and enableDebuggingHandlers are obeyed', async () => {
    await using scope = testScope();
    const { get, admin, statusOf } = await startProxy(scope, {
      tlsMinVersion: 'VersionTLS13',
      enableDebuggingHandlers: false,
    });
    await expect(get('/pods', { ...admin(), maxVersion: 'TLSv1.2' })).rejects.toThrow(
      'protocol version',
    );
    expect(await statusOf('/pods')).toBe(200);
    expect(await statusOf('/containerLogs/default/web/main')).toBe(405);
    expect(await statusOf('/portForward/default/web', { ...admin(), headers: SPDY })).toBe(405);
  });

  test.each([
    [{ authorizationMode: 'Webhook' }, 'AlwaysAllow'],
    [{ tlsCertFile: '/dev/null' }, 'give both, or neither'],
    [{ clientCaFile: '/dev/null' }, 'does not hold PEM certificates: check --client-ca-file'],
    [{ tlsCipherSuites: ['TLS_ROT13'] }, 'no cipher suite TLS_ROT13'],
    [{ enableServer: false }, 'API is turned off'],
  ])('%j is refused with its mend', async (settings, mend) => {
    await using scope = testScope();
    await expect(startProxy(scope, settings)).rejects.toThrow(mend);
  });

  test('errors are text on the routes of the kubelet, and a Status on those of the API server', async () => {
    await using scope = testScope();
    const { get, admin } = await startProxy(scope);
    const upgrade = { ...admin(), headers: SPDY };
    for (const [path, status, body, options] of [
      ['/exec/default/nope/main?output=1&command=id', 404, 'pod does not exist', upgrade],
      ['/exec/default/web/other-uid/main?output=1&command=id', 404, 'pod does not exist', upgrade],
      ['/exec/default/web/u1/c?output=1&command=id', 500, 'container not found ("c")', upgrade],
      ['/exec/default/web/main?output=true&command=id', 400, 'at least 1 of stdin', upgrade],
      ['/exec/default/web/main?output=1&command=id', 400, 'Upgrade request required'],
      ['/portForward/default/web?port=80,0', 400, '"0" is not a port', upgrade],
      ['/containerLogs/default/web/c', 404, 'container "c" not found in pod "web"'],
      ['/containerLogs/default/%zz/c', 400, 'bad percent escape'],
      ['/run/default/web/main', 405, 'does not take GET'],
      ['/healthz', 500, 'not ready: plugin-watcher'],
      ['/api/v1/namespaces/default/pods/nope', 404, '"reason":"NotFound"'],
      ['/api/v1/namespaces/default/pods/web/log', 400, 'waiting to start: ContainerCreating'],
      ['/api/v1/pods?watch=1&resourceVersion=5', 200, '"code":410'],
    ]) {
      expect(await get(path, options), path).toMatchObject({
        status,
        body: expect.stringContaining(body),
      });
    }
  });

  test('a pod that it has not heard of is asked for again, and no answer is not a 404', async () => {
    await using scope = testScope();
    const { statusOf, state, shared } = await startProxy(scope);
    expect(await statusOf('/api/v1/namespaces/default/pods/new')).toBe(404);
    state.pods = [
      { run: 2, pod: { ...POD, metadata: { ...POD.metadata, name: 'new' } }, origin: 'test' },
    ];
    shared.changed();
    expect(await statusOf('/api/v1/namespaces/default/pods/new')).toBe(200);
    state.pods = undefined;
    shared.changed();
    expect(await statusOf('/api/v1/namespaces/default/pods/other')).toBe(503);
    expect(await statusOf('/api/v1/namespaces/default/pods/new')).toBe(200);
  });

  test('connections past the limit are closed at once, and the API goes on', async () => {
    await using scope = testScope();
    const { access, statusOf } = await startProxy(scope, { maxStreams: 1 });
    const { hostname: host, port } = new URL(access.server);
    const sockets = Array.from({ length: 300 }, () =>
      ownSocket(scope, connect({ host, port })).resume(),
    );
    await expect.poll(() => sockets.filter((socket) => !socket.destroyed)).toHaveLength(257);
    for (const socket of sockets) socket.destroy();
    await expect.poll(() => statusOf('/pods')).toBe(200);
  });
});

describe("the node's certificates", () => {
  const options = (stateDir, hosts = ['localhost']) => {
    return {
      env: realEnv,
      stateDir,
      hosts,
      lifetimeMs: 300 * DAY_MS,
      log: { info: vi.fn(), warn: vi.fn() },
    };
  };
  const serial = ({ certificate }) => certificate.serialNumber;

  test('are kept until two thirds of their life, a new name, or a clock that went back', async () => {
    await using scope = testScope();
    const stateDir = tempDir(scope);
    const at = (days, hosts) =>
      ensureCertificates(options(stateDir, hosts), Date.now() + days * DAY_MS);
    const first = await at(0);
    expect(serial((await at(199)).server)).toBe(serial(first.server));
    const renewed = await at(201);
    expect(serial(renewed.server)).not.toBe(serial(first.server));
    expect(serial(renewed.authority)).toBe(serial(first.authority));
    const hosts = ['fd00::1:2', '::1', '10.0.0.1', 'edge'];
    const { server } = await at(201, hosts);
    expect(hosts.filter((host) => covers(server.certificate, host))).toEqual(hosts);
    expect(Date.parse((await at(-30)).server.certificate.validFrom)).toBeLessThan(
      Date.now() - 30 * DAY_MS,
    );

    const late = await at(2_500);
    expect(serial(late.authority)).not.toBe(serial(first.authority));
    expect(first.server.certificate.verify(late.authority.certificate.publicKey)).toBe(true);
  });

  test('a damaged authority is set aside, and all are made anew', async () => {
    await using scope = testScope();
    const given = options(tempDir(scope));
    await ensureCertificates(given);
    writeFileSync(join(given.stateDir, 'pki/ca.pem'), 'half a fi');
    const { authority } = await ensureCertificates(given);
    const client = new X509Certificate(readFileSync(join(given.stateDir, 'pki/client.pem')));
    expect(client.verify(authority.certificate.publicKey)).toBe(true);
    expect(given.log.warn).toHaveBeenCalledWith(expect.stringContaining('set aside'));
  });
});
