import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { GrpcError, implement, serve, status } from '@caulk/grpc';
import { HealthService } from '@caulk/proto/health';
import { ownServer } from '@caulk/scope';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { runOk } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { runHook, runProbe } from '../src/index.js';

async function listen(scope, server) {
  let open = 0;
  ownServer(scope, server).on('connection', (socket) => {
    open++;
    socket.once('close', () => open--);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  const target = {
    podIP: '127.0.0.1',
    containerId: 'c',
    ports: [{ name: 'web', containerPort: port }],
  };
  return { port, target, open: () => open };
}

const get = (path, more = {}) => ({ httpGet: { path, port: 'web', ...more }, timeoutSeconds: 20 });

test('an HTTP probe passes from 200 to 399, follows redirects on its host only, and closes', async () => {
  await using scope = testScope();
  const seen = [];
  const server = await listen(
    scope,
    createServer((request, response) => {
      seen.push(request.url);
      const location = { '/near': '/500', '/far': 'http://localhost:1/', '/loop': '/loop' }[
        request.url
      ];
      if (request.url === '/endless') return void response.write(Buffer.alloc(20_000));
      response
        .writeHead(location ? 302 : Number(request.url.slice(1)), location && { location })
        .end('why');
    }),
  );
  await using _ = checkLeaks(scope);
  const probe = (path) => runProbe(scope, get(path), server.target);
  for (const path of ['/200', '/399', '/far', '/endless'])
    expect(await probe(path)).toMatchObject({ ok: true });
  expect(await probe('400')).toEqual({ ok: false, message: 'HTTP status 400: why' });
  expect(await probe('/near')).toEqual({ ok: false, message: 'HTTP status 500: why' });
  expect(await probe('/loop')).toMatchObject({
    ok: false,
    message: expect.stringContaining('10 redirects'),
  });
  expect(seen.filter((url) => url === '/loop')).toHaveLength(10);
  await expect.poll(server.open).toBe(0);
});

test('an HTTP probe sends its headers, and its path stays a path', async () => {
  await using scope = testScope();
  const requests = [];
  const server = await listen(
    scope,
    createServer((request, response) => response.end(void requests.push(request))),
  );
  const httpHeaders = [
    { name: 'host', value: 'site.test' },
    { name: 'Accept', value: '' },
    { name: 'X-Twice', value: '1' },
    { name: 'x-twice', value: '2' },
  ];
  await runProbe(scope, get('//else where?a=b', { httpHeaders, host: '127.0.0.1' }), {
    ...server.target,
    podIP: undefined,
  });
  expect(requests[0].url).toBe('//else%20where%3Fa=b');
  expect(requests[0].headers).toEqual({
    host: 'site.test',
    'x-twice': '1, 2',
    'user-agent': expect.stringMatching(/^kube-probe\//),
    connection: 'close',
  });
});

test('an HTTPS probe accepts any certificate', async () => {
  await using scope = testScope();
  const make = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -keyout -';
  const pem = await runOk(scope, 'openssl', make.split(' '));
  const server = await listen(
    scope,
    createTlsServer({ key: pem, cert: pem }, (_, response) => response.end()),
  );
  expect(await runProbe(scope, get('/', { scheme: 'HTTPS' }), server.target)).toMatchObject({
    ok: true,
  });
  await expect.poll(server.open).toBe(0);
});

test('silence and a closed port are failures, and a port that has no number is not', async () => {
  await using scope = testScope();
  const silent = createServer(() => undefined);
  const { target, open } = await listen(scope, silent);
  const tcp = { tcpSocket: { port: 'web' }, timeoutSeconds: 20 };
  expect(await runProbe(scope, { ...get('/'), timeoutSeconds: 1 }, target)).toMatchObject({
    ok: false,
    message: expect.stringContaining('no answer in 1 s'),
  });
  expect(await runProbe(scope, tcp, target)).toMatchObject({ ok: true });
  await expect.poll(open).toBe(0);
  await once(silent.close(), 'close');
  expect(await runProbe(scope, tcp, target)).toMatchObject({
    ok: false,
    message: expect.stringContaining('ECONNREFUSED'),
  });
  await expect(runProbe(scope, { tcpSocket: { port: 'wbe' } }, target)).rejects.toThrow(
    'no port named "wbe"',
  );
});

test('a gRPC probe passes only on SERVING', async () => {
  await using scope = testScope();
  const check = ({ service }) => {
    if (service === 'unknown') throw new GrpcError(status.NOT_FOUND, 'unknown service');
    return { status: service === 'sick' ? 2 : 1 };
  };
  const server = await serve(scope, '127.0.0.1:0', [implement(HealthService, { check })]);
  const port = Number(server.address.split(':').at(-1));
  const probe = (service) =>
    runProbe(
      scope,
      { grpc: { port, service }, timeoutSeconds: 20 },
      { podIP: '127.0.0.1', ports: [] },
    );
  expect(await probe(undefined)).toMatchObject({ ok: true });
  expect(await probe('sick')).toEqual({ ok: false, message: 'the service answered NOT_SERVING' });
  expect(await probe('unknown')).toMatchObject({ ok: false });
  await expect.poll(() => ({ ...server.connections })).toEqual({ accepted: 3, open: 0 });
});

test("only the runtime's own timeout fails an exec probe; its other errors do not count", async () => {
  await using scope = testScope();
  const failing = (code) => ({
    containerId: 'c',
    runtime: { call: () => Promise.reject(new GrpcError(code, 'injected')) },
  });
  const probe = { exec: { command: ['true'] } };
  expect(await runProbe(scope, probe, failing(status.DEADLINE_EXCEEDED))).toMatchObject({
    ok: false,
  });
  await expect(runProbe(scope, probe, failing(status.UNAVAILABLE))).rejects.toThrow('injected');
});

test('an HTTP hook takes any status, falls back to plain text with no credentials, and can be cut off', async () => {
  await using scope = testScope();
  const requests = [];
  const server = await listen(
    scope,
    createServer((request, response) => {
      requests.push(request);
      if (request.url !== '/hang') response.writeHead(500).end();
    }),
  );
  await runHook(
    scope,
    get('/', { scheme: 'HTTPS', httpHeaders: [{ name: 'Authorization', value: 'secret' }] }),
    server.target,
  );
  expect(requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);

  const cutOff = scope.child('hook');
  const hook = runHook(cutOff, get('/hang'), server.target);
  await expect.poll(() => requests).toHaveLength(2);
  cutOff.end();
  await expect(hook).rejects.toThrow();
  await expect.poll(server.open).toBe(0);
});

test('a probe that is repeated goes to the address that the pod has now', async () => {
  await using scope = testScope();
  const probe = get('/');
  for (const _ of ['old', 'new']) {
    const server = createServer(({ headers }, response) =>
      response.writeHead(500).end(headers.host),
    );
    const { port, target } = await listen(scope, server);
    const { message } = await runProbe(scope, probe, target);
    expect(message).toBe(`HTTP status 500: 127.0.0.1:${port}`);
  }
});

test('a head that has no end fails the probe at a megabyte', async () => {
  await using scope = testScope();
  const server = createServer(({ socket }) => socket.write(Buffer.alloc(2 ** 21, 'a')));
  const { target } = await listen(scope, server);
  expect((await runProbe(scope, get('/'), target)).message).toContain('the reply is too long');
});
