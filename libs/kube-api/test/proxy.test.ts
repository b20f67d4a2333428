import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { endpointOf, proxyFromEnvironment } from '../src/proxy.js';
import { startProxy } from './relay.js';
import { faultyServer } from './server.js';

async function behindProxy(scope, scheme, login, http1 = false) {
  let proxy;
  const cluster = async (port, directory) => {
    const [cert, key] = ['crt', 'key'].map((type) =>
      readFileSync(join(directory, `server.${type}`)),
    );
    proxy = await startProxy(scope, scheme, port, { cert, key });
    return {
      server: 'https://api.invalid:6443',
      'tls-server-name': '127.0.0.1',
      'proxy-url': `${scheme}://${login}127.0.0.1:${proxy.port}`,
    };
  };
  const answer = ({ request, response }) => response.end(`"${request.httpVersion}"`);
  return { ...(await faultyServer(scope, answer, undefined, { cluster, http1 })), proxy };
}

test.each([
  ['http', '2.0'],
  ['http', '1.1'],
  ['https', '2.0'],
  ['socks5', '2.0'],
])(
  'a proxy-url with %s carries HTTP %s, and is given the name and the login',
  async (scheme, version) => {
    await using scope = testScope();
    const { client, proxy, owner, seen } = await behindProxy(
      scope,
      scheme,
      'ann:p%40ss@',
      version === '1.1',
    );
    for (let call = 0; call < 3; call++) expect(await client.get(scope, '/')).toBe(version);
    expect(proxy.asked).toEqual(['ann:p@ss api.invalid:6443']);
    await owner.close();
    await expect.poll(() => seen.open).toBe(0);
  },
);

test("a proxy's refusal is named", async () => {
  await using scope = testScope();
  const { client, proxy } = await behindProxy(scope, 'http', '');
  await expect(client.get(scope, '/')).rejects.toThrow(
    `through the proxy 127.0.0.1:${proxy.port} (the proxy answered 407: check the user`,
  );
});

const proxyOf = (server, env) =>
  proxyFromEnvironment(endpointOf(new URL(`https://${server}`)), env);

test.each([
  ['localhost', '', false],
  ['127.0.0.9', '', false],
  ['[::1]', '', false],
  ['api.example', '', true],
  ['api.example', '*', false],
  ['api.example', 'other, EXAMPLE ', false],
  ['api.example', 'api.example', false],
  ['api.example', '.api.example', true],
  ['api.example', '*.example', false],
  ['api.example', 'pi.example', true],
  ['api.example', 'example:443', false],
  ['api.example:6443', 'example:443', true],
  ['10.0.0.1', '10.0.0.0/8', false],
  ['10.0.0.1', '10.1.0.0/16,::/0,10.0.0.0/99,.0.1', true],
  ['10.0.0.1:6443', '10.0.0.1:6443', false],
  ['[fd00::1]', 'fd00:0::1', false],
  ['[fd00::1]:6443', '[fd00::1]:443', true],
  ['[fd00::1]', 'fd00::/8', false],
])('%s with NO_PROXY=%s goes through the proxy: %s', (server, NO_PROXY, proxied) => {
  expect(proxyOf(server, { HTTPS_PROXY: 'proxy:3128', NO_PROXY })?.href).toBe(
    proxied ? 'http://proxy:3128/' : undefined,
  );
});

test('upper case comes first, HTTP_PROXY is not for HTTPS, and a bad URL is not quoted', () => {
  expect(proxyOf('api', { HTTPS_PROXY: 'a', https_proxy: 'b' }).host).toBe('a');
  expect(proxyOf('api', { HTTPS_PROXY: '', https_proxy: 'b' }).host).toBe('b');
  expect(proxyOf('api', { https_proxy: 'b', no_proxy: 'api' })).toBeUndefined();
  expect(proxyOf('api', { HTTP_PROXY: 'a' })).toBeUndefined();
  expect(() => proxyOf('api', { HTTPS_PROXY: 'ftp://a:hunter2@b' })).toThrow(
    /^HTTPS_PROXY must[^2]*$/,
  );
});
