import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { readKubeconfig } from '../src/index.js';
import { faultyServer, manualClock, selfSigned, writeKubeconfig } from './server.js';

const apiVersion = 'client.authentication.k8s.io/v1';
const credential = (status) => JSON.stringify({ apiVersion, kind: 'ExecCredential', status });

/** A server that says who called, and a plugin beside the kubeconfig that prints what it is given. */
async function withPlugin(scope, { script = 'cat answer', exec = {}, clock = undefined } = {}) {
  const revoked = new Set();
  const answer = ({ request, response }) => {
    const who = request.headers.authorization ?? request.socket.getPeerCertificate().subject.CN;
    response.writeHead(revoked.has(who) ? 401 : 200).end(JSON.stringify(who));
  };
  const user = { exec: { apiVersion, command: './plugin', ...exec } };
  const lab = await faultyServer(scope, answer, user, { clock });
  const file = (name) => join(lab.directory, name);
  writeFileSync(file('plugin'), `#!/bin/sh\ncd "\${0%/*}"; echo >> runs\n${script}\n`, {
    mode: 0o755,
  });
  const give = (status) => writeFileSync(file('answer'), credential(status));
  const read = (name) => (existsSync(file(name)) ? readFileSync(file(name), 'utf8') : '');
  return { ...lab, revoked, give, read, runs: () => read('runs').length };
}

test('a token serves all calls until it expires, and the next one takes the same connection', async () => {
  await using scope = testScope();
  const clock = manualClock();
  const { client, give, runs, seen } = await withPlugin(scope, { clock });
  give({ token: 'first', expirationTimestamp: new Date(clock.now() + 10_000).toISOString() });
  const calls = () => Promise.all([1, 2, 3].map(() => client.get(scope, '/')));
  await calls();
  give({ token: 'second' });
  expect(await calls()).toEqual(Array(3).fill('Bearer first'));
  clock.advance(10_000);
  expect(await calls()).toEqual(Array(3).fill('Bearer second'));
  expect([runs(), seen.accepted]).toEqual([2, 1]);
});

test('a 401 gets a new credential for the same call, and a stream of them starts few runs', async () => {
  await using scope = testScope();
  const clock = manualClock();
  const { client, give, runs, revoked } = await withPlugin(scope, { clock });
  give({ token: 'first' });
  await client.get(scope, '/');
  give({ token: 'second' });
  revoked.add('Bearer first');
  expect(await client.get(scope, '/')).toBe('Bearer second');
  revoked.add('Bearer second');
  for (let call = 0; call < 20; call++) {
    await expect(client.get(scope, '/')).rejects.toMatchObject({ code: 401 });
  }
  expect(runs()).toBe(3);
});

test('a new client certificate gets a new connection, and the old one ends', async () => {
  await using scope = testScope();
  const { client, give, read, directory, revoked, seen } = await withPlugin(scope);
  for (const name of ['old', 'new']) {
    await selfSigned(scope, directory, name);
    give({ clientCertificateData: read(`${name}.crt`), clientKeyData: read(`${name}.key`) });
    expect(await client.get(scope, '/')).toBe(name);
    revoked.add(name);
  }
  await expect.poll(() => seen).toMatchObject({ accepted: 2, open: 1 });
});

test('it gets its arguments as they are, its variables and the cluster', async () => {
  await using scope = testScope();
  const { client, give, read } = await withPlugin(scope, {
    script: 'echo "$1 $REGION" > given; printf %s "$KUBERNETES_EXEC_INFO" > info; cat answer',
    exec: {
      args: ['$(id); *'],
      env: [{ name: 'REGION', value: 'north' }],
      provideClusterInfo: true,
    },
  });
  give({ token: 't' });
  await client.get(scope, '/');
  expect(read('given')).toBe('$(id); * north\n');
  expect(JSON.parse(read('info'))).toMatchObject({
    apiVersion,
    kind: 'ExecCredential',
    spec: {
      interactive: false,
      cluster: { 'certificate-authority-data': btoa(read('server.crt')) },
    },
  });
});

test('one that hangs is killed at its deadline with its children, and is run again', async () => {
  await using scope = testScope();
  const script = 'cat answer || { sleep 600 & echo $! > child; wait; }';
  const clock = manualClock();
  const { client, give, read } = await withPlugin(scope, { script, clock });
  const patient = client.get(scope, '/').catch((error) => error.message);
  await expect.poll(() => read('child')).toMatch(/\n/);
  await expect(client.get(scope, '/', { timeoutMs: 50 })).rejects.toThrow(
    'exec plugin did not answer',
  );
  clock.advance(60_000);
  expect(await patient).toContain('gave up waiting for its answer after 60000 ms');
  const stat = `/proc/${read('child').trim()}/stat`;
  await expect.poll(() => !existsSync(stat) || / Z /.test(readFileSync(stat, 'utf8'))).toBe(true);
  give({ token: 'late' });
  clock.advance(500);
  expect(await client.get(scope, '/')).toBe('Bearer late');
});

test.each([
  ['printf "no \\033[2Jrole" >&2; exit 3', {}, 'it exited with 3 no [2Jrole'],
  ['echo hunter2', {}, 'its output is not an ExecCredential'],
  [`echo '${credential({})}'`, {}, 'it must give a token'],
  [`echo '${credential({ token: 'hunter2 b' })}'`, {}, 'the token must be one word'],
  ['', { command: './absent', installHint: 'ask IT' }, 'no such program: ask IT'],
])('the plugin %s %j fails with its cause', async (script, exec, cause) => {
  await using scope = testScope();
  const { client } = await withPlugin(scope, { script, exec });
  await expect(client.get(scope, '/')).rejects.toThrow(cause);
  expect(client.failure).not.toContain('hunter2');
});

test.each([
  [{ command: 'a' }, 'exec.apiVersion must be'],
  [{ apiVersion }, 'exec needs a command'],
  [{ apiVersion, command: 'a', args: [1] }, 'put it in quotes'],
  [{ apiVersion, command: 'a', interactiveMode: 'Always' }, 'no terminal'],
])('exec: %j is refused, unless a token takes its place', async (exec, cause) => {
  await using scope = testScope();
  const read = (user) =>
    readKubeconfig(writeKubeconfig(join(tempDir(scope), 'config'), { server: 'https://a' }, user));
  await expect(read({ exec })).rejects.toThrow(cause);
  expect(await read({ exec, token: 't' })).not.toHaveProperty('exec');
});
