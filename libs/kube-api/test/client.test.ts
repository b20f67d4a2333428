import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { describe, expect, test } from 'vitest';
import { apiPath, microTime, readKubeconfig } from '../src/index.js';
import { faultyServer, selfSigned, writeKubeconfig } from './server.js';

describe.each([
  ['HTTP/2', false],
  ['HTTP/1.1', true],
])('over %s', (_, http1) => {
  const serve = (scope, handle, user?) => faultyServer(scope, handle, user, { http1 });

  test('calls share a connection, which ends with its owner', async () => {
    await using scope = testScope();
    const { client, seen, owner } = await serve(scope, ({ request, response }) =>
      response.end(JSON.stringify(request.headers.authorization)),
    );
    for (let call = 0; call < 5; call++) expect(await client.get(scope, '/')).toBe('Bearer secret');
    expect(seen).toMatchObject({ accepted: 1, open: 1 });
    await owner.close();
    await expect.poll(() => seen.open).toBe(0);
  });

  test('a call that gets no answer, or half of one, ends at its deadline for the server too', async () => {
    await using scope = testScope();
    const { client, seen } = await serve(scope, ({ request, response }) => {
      if (request.url === '/half') response.write('{');
    });
    for (const path of ['/none', '/half']) {
      await expect(client.get(scope, path, { timeoutMs: 400 })).rejects.toThrow('did not answer');
    }
    await expect(client.stream(scope, '/none', 400)).rejects.toThrow('did not answer');
    expect(client.failure).toContain('did not answer');
    await expect.poll(() => seen.unfinished).toBe(0);
    await expect.poll(() => seen.open).toBe(http1 ? 0 : 1);
  });

  test('a 429 is tried again, and no sooner than Retry-After says', async () => {
    await using scope = testScope();
    const { client, seen } = await serve(scope, ({ response, count }) =>
      count === 1
        ? response.writeHead(429, { 'retry-after': '1.2' }).end()
        : response.end('"done"'),
    );
    expect(await client.get(scope, '/')).toBe('done');
    expect(seen.requests[1].at - seen.requests[0].at).toBeGreaterThan(1_190);
  });

  test('eight slow calls are under way, and an urgent one passes them', async () => {
    await using scope = testScope();
    const { client, seen } = await serve(scope, ({ request, response }) => {
      if (request.url === '/urgent') response.end('1');
    });
    const callers = scope.child('callers');
    const slow = Promise.allSettled(Array.from({ length: 50 }, () => client.get(callers, '/slow')));
    await expect.poll(() => seen.requests.length).toBe(8);
    expect(await client.get(scope, '/urgent', { urgent: true })).toBe(1);
    expect(seen.requests).toHaveLength(9);
    await callers.close();
    await slow;
    expect(await client.get(scope, '/urgent')).toBe(1);
    await expect.poll(() => seen.open).toBe(1);
  });

  test("a refusal has the server's code and words, and a bad answer is not quoted", async () => {
    await using scope = testScope();
    const { client } = await serve(scope, ({ response, count }) =>
      count === 1 ? response.writeHead(403).end('{"message":"no"}') : response.end('hunter2'),
    );
    await expect(client.get(scope, '/')).rejects.toMatchObject({ code: 403, message: 'no' });
    await expect(client.get(scope, '/')).rejects.toThrow(/^the server's answer is not JSON[^2]*$/);
  });

  test('a token file that changes is read again', async () => {
    await using scope = testScope();
    const tokenFile = join(tempDir(scope), 'token');
    writeFileSync(tokenFile, 'first\n');
    const echo = ({ request, response }) => response.end(`"${request.headers.authorization}"`);
    const { client } = await serve(scope, echo, { tokenFile });
    expect(await client.get(scope, '/')).toBe('Bearer first');
    writeFileSync(tokenFile, 'second\n');
    await expect.poll(() => client.get(scope, '/')).toBe('Bearer second');
  });

  test('a new certificate is used once its key is there, and the old connections end', async () => {
    await using scope = testScope();
    const { client, directory, seen } = await serve(
      scope,
      ({ request, response }) =>
        response.end(`"${request.socket.getPeerCertificate().subject.CN}"`),
      { 'client-certificate': 'old.crt', 'client-key': 'old.key' },
    );
    for (const name of ['old', 'new']) await selfSigned(scope, directory, name);
    expect(await client.get(scope, '/')).toBe('old');
    copyFileSync(join(directory, 'new.crt'), join(directory, 'old.crt'));
    client.reload();
    expect(await client.get(scope, '/')).toBe('old');
    copyFileSync(join(directory, 'new.key'), join(directory, 'old.key'));
    await expect.poll(() => client.get(scope, '/')).toBe('new');
    await expect.poll(() => seen.open).toBe(1);
  });

  test('new credentials let a call under way finish, and then end the streams', async () => {
    await using scope = testScope();
    const tokenFile = join(tempDir(scope), 'token');
    writeFileSync(tokenFile, 'first');
    let slowResponse;
    const answer = ({ request, response }) => {
      if (request.url === '/slow') slowResponse = response;
      else if (request.url === '/watch') response.write('{');
      else response.end(`"${request.headers.authorization}"`);
    };
    const { client, seen } = await serve(scope, answer, { tokenFile });
    const watch = text(await client.stream(scope, '/watch')).catch(() => '{');
    const slow = client.get(scope, '/slow').catch((error) => error);
    await expect.poll(() => slowResponse).toBeDefined();

    writeFileSync(tokenFile, 'second');
    client.reload();
    expect(await client.get(scope, '/')).toBe('Bearer second');
    slowResponse.end('"whole"');

    expect([await slow, await watch]).toEqual(['whole', '{']);
    await expect.poll(() => seen.open).toBe(1);
  });

  test('a server that the kubeconfig does not trust is refused', async () => {
    await using scope = testScope();
    const { client, directory, seen } = await serve(scope, () => undefined);
    await selfSigned(scope, directory, 'server');
    await expect(client.get(scope, '/')).rejects.toThrow(/cannot reach .*self-signed/);
    expect(seen.requests).toEqual([]);
  });

  test('an answer that is cut short is not taken for a whole one', async () => {
    await using scope = testScope();
    const { client, server } = await serve(scope, ({ response }) =>
      response.write('12', () => sockets[0].end()),
    );
    const sockets = [];
    server.on('connection', (socket) => sockets.push(socket));
    await expect(client.get(scope, '/')).rejects.toThrow(/cannot (read|reach)/);
  });
});

test.each([
  [{ server: 'http://host' }, {}, 'must be an https:// URL'],
  [{ server: 'https://host' }, { 'auth-provider': {} }, 'auth-provider is not supported'],
  [{ server: 'https://host', 'proxy-url': 'ftp://proxy' }, {}, 'proxy-url must be an http://'],
  [{ server: 'https://host' }, { token: 'a\r\nb: c' }, 'the token must be one word'],
  [{ server: 'https://host' }, { 'client-certificate-data': 'YQ==' }, 'needs client-key'],
  [{ server: 'https://host' }, { tokenFile: 'absent' }, 'no such file'],
])('a kubeconfig with %j and %j is refused', async (cluster, user, cause) => {
  await using scope = testScope();
  const path = writeKubeconfig(join(tempDir(scope), 'config'), cluster, user);
  await expect(readKubeconfig(path)).rejects.toThrow(cause);
});

test('a kubeconfig that is not YAML is not quoted', async () => {
  await using scope = testScope();
  const path = join(tempDir(scope), 'config');
  writeFileSync(path, 'users:\n- token: "hunter2\n  a: [');
  const { message } = await readKubeconfig(path).catch((error) => error);
  expect(message).toMatch(/line \d is not valid YAML$/);
  expect(message).not.toContain('hunter2');
});

test('a name stays one segment of a path, and a Lease gets six digits', () => {
  expect(apiPath`/pods/${'a/../b?c'}/status`).toBe('/pods/a%2F..%2Fb%3Fc/status');
  expect(() => apiPath`/pods/${'..'}`).toThrow('not the name');
  expect(microTime(1_500)).toBe('1970-01-01T00:00:01.500000Z');
});
