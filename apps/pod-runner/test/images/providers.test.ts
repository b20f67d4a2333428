import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { countByKind } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { expect, test, vi } from 'vitest';
import { CredentialProviders } from '../../src/images/providers/index.js';
import { PullRate } from '../../src/images/pull-rate.js';
import { answering, API, writeProviders } from './provider-script.js';
import { request, serviceWithMetrics } from './support.js';

const LOGIN = { '*.test': { username: 'user', password: 'hunter2' } };
const STATIC_POD = request('x').pod;
const TOKENS = {
  serviceAccountTokenAudience: 'registry',
  cacheType: 'ServiceAccount',
  requireServiceAccount: true,
};

const scheduled = (uid, serviceAccountName) => ({
  metadata: {
    name: uid,
    namespace: 'team',
    uid,
    annotations: { 'kubernetes.io/config.source': 'api' },
  },
  spec: { serviceAccountName },
});

const OBJECTS = {
  token: async (_, { metadata, spec }, { audience }) => {
    const claims = {
      audience,
      'kubernetes.io': { serviceaccount: { uid: `${spec.serviceAccountName}-uid` } },
    };
    return {
      token: `${metadata.uid}.${Buffer.from(JSON.stringify(claims)).toString('base64url')}.x`,
    };
  },
  serviceAccountAnnotations: async (_, { spec }) =>
    spec.serviceAccountName === 'plain' ? {} : { 'example.com/role': 'puller' },
};

function setUp(scope, providers, env = realEnv) {
  const written = writeProviders(scope, providers);
  const service = { ...serviceWithMetrics(scope.child('agent'), written.settings), env };
  const source = new CredentialProviders(service, OBJECTS);
  const ask = (image, pod = STATIC_POD, owner = scope) => source.keysFor(owner, pod, image, 'all');
  return { ...written, service, ask };
}

test('providers whose images match are asked, with their arguments and variables, and the most specific answer is first', async () => {
  await using scope = testScope();
  vi.stubEnv('CAULK_NATS', 'nats://user:password@broker');
  scope.defer(() => vi.unstubAllEnvs());
  const { ask, requestsTo } = setUp(scope, {
    wide: {
      script: answering({ '*.test': { username: '$1', password: '$WORD$CAULK_NATS' } }),
      args: ['two words'],
      env: [{ name: 'WORD', value: 'mine' }],
    },
    narrow: {
      script: answering({ 'a.test/team': { username: 'team' } }),
      matchImages: ['a.test/team', 'docker.io'],
    },
  });
  expect((await ask('a.test/team/app')).keys).toMatchObject([
    { auth: { username: 'team' }, proofs: ['anyone'] },
    { auth: { username: 'two words', password: 'mine' } },
  ]);
  for (const image of ['a.b.test/app', 'a.test:5000/team/app'])
    expect(await ask(image)).toEqual({ keys: [], notes: [] });
  expect((await ask('nginx')).notes).toEqual([
    expect.stringContaining('no credentials for this image'),
  ]);
  expect(requestsTo('wide')).toEqual([
    { apiVersion: API, kind: 'CredentialProviderRequest', image: 'a.test/team/app' },
  ]);
  expect(requestsTo('narrow').at(-1).image).toBe('docker.io/library/nginx');
});

test.each([
  [{ cacheKeyType: 'Image' }, '1h', 3],
  [{ cacheKeyType: 'Registry' }, '1h', 2],
  [{ cacheKeyType: 'Global', cacheDuration: '6h0m0s' }, '0s', 1],
  [{ cacheKeyType: 'Global', cacheDuration: '0s' }, '1h', 4],
  [{ cacheKeyType: 'Global' }, '0s', 4],
])(
  'an answer with %j and a default of %s takes %i runs',
  async (fields, defaultCacheDuration, runs) => {
    await using scope = testScope();
    const { ask, requestsTo } = setUp(scope, {
      p: { script: answering(LOGIN, fields), defaultCacheDuration },
    });
    for (const image of ['a.test/x', 'a.test/x', 'a.test/y', 'b.test/x'])
      expect((await ask(image)).keys).toHaveLength(1);
    expect(requestsTo('p')).toHaveLength(runs);
  },
);

test('pods that ask together share a run, and an answer leaves nothing when it expires', async () => {
  await using scope = testScope();
  const script = `until [ -e "$0.go" ]; do sleep 0.02; done; ${answering(LOGIN, { cacheDuration: '50ms' })}`;
  const { ask, requestsTo, service, directory } = setUp(scope, { p: { script } });
  const held = () => Object.fromEntries(countByKind(scope.census()));
  const before = held();
  const leaving = scope.child('pod');
  const left = ask('a.test/x', STATIC_POD, leaving).catch((error) => error.name);
  const staying = Promise.all([1, 2].map(() => ask('a.test/x')));
  await expect.poll(() => held()['ask-provider']).toBe(3);
  await leaving.close();
  await service.env.disk.write(join(directory, 'p.go'), '');
  expect(await left).toBe('AbortError');
  expect((await staying).flatMap(({ keys }) => keys)).toHaveLength(2);
  expect(requestsTo('p')).toHaveLength(1);
  await expect.poll(held).toEqual(before);
  await ask('a.test/x');
  expect(requestsTo('p')).toHaveLength(2);
});

test.each([
  ['echo hunter2; echo hunter2 >&2; exit 3', 'it exited with 3'],
  ['kill -SEGV $$', 'it was ended by SIGSEGV'],
  ['echo password: hunter2', 'its output is not JSON'],
  ['true', 'its output is not JSON'],
  ['yes hunter2', 'it printed more than 1 MiB'],
  [answering(LOGIN, { cacheKeyType: 'hunter2' }), 'with a valid cacheKeyType'],
  [answering(LOGIN, { cacheDuration: 'hunter2' }), 'with a valid cacheDuration'],
  [answering({ hunter2: 'hunter2' }), 'with a valid auth'],
  [answering(LOGIN, { apiVersion: 'hunter2' }), `does not have the apiVersion ${API}`],
])(
  'bad provider %# is named with its fault, is never quoted, and stops no other',
  async (script, fault) => {
    await using scope = testScope();
    const { ask, service } = setUp(scope, { bad: { script }, good: { script: answering(LOGIN) } });
    const { keys, notes } = await ask('a.test/x');
    expect(keys).toHaveLength(1);
    expect(notes).toEqual([expect.stringMatching(/^the credential provider bad was passed over/)]);
    expect(notes[0]).toContain(fault);
    expect(notes[0]).not.toContain('hunter2');
    expect(await service.metrics.metrics()).toContain('plugin_errors_total{plugin_name="bad"} 1');
  },
);

test.each(['its deadline', "its pod's end"])(
  'a provider that hangs is killed with its children at %s',
  async (when) => {
    await using scope = testScope();
    const execPlugin = (owner, call) => realEnv.execPlugin(owner, { ...call, timeoutMs: 1_000 });
    const script = 'sleep 600 & echo $! > "$0.new"; mv "$0.new" "$0.pid"; wait';
    const { ask, directory } = setUp(
      scope,
      { p: { script } },
      when === 'its deadline' ? { ...realEnv, execPlugin } : realEnv,
    );
    const pod = scope.child('pod');
    const outcome = ask('a.test/x', STATIC_POD, pod).then(
      ({ notes }) => notes[0],
      (error) => error.name,
    );
    await expect.poll(() => existsSync(join(directory, 'p.pid'))).toBe(true);
    if (when !== 'its deadline') await pod.close();
    expect(await outcome).toMatch(
      when === 'its deadline' ? /passed over: .*its answer/ : 'AbortError',
    );
    // A zombie has no command line.
    const commandLine = `/proc/${readFileSync(join(directory, 'p.pid'), 'utf8').trim()}/cmdline`;
    await expect.poll(() => realEnv.disk.now.read(commandLine) ?? '').toBe('');
  },
);

test.each([
  ['ServiceAccount', 2],
  ['Token', 3],
])(
  'with the cacheType %s, two pods of one account and one of another take %i runs',
  async (cacheType, runs) => {
    await using scope = testScope();
    const tokenAttributes = {
      ...TOKENS,
      cacheType,
      requiredServiceAccountAnnotationKeys: ['example.com/role'],
    };
    const { ask, requestsTo } = setUp(scope, {
      p: { script: answering(LOGIN, { cacheKeyType: 'Global' }), tokenAttributes },
    });
    for (const [uid, account] of ['1a', '1a', '2a', '3b']) {
      const { keys } = await ask('a.test/x', scheduled(uid, account));
      expect(keys).toMatchObject([{ proofs: [`service-account:team/${account}/${account}-uid`] }]);
    }
    expect((await ask('a.test/x', scheduled('4', 'plain'))).notes[0]).toContain(
      'lacks the annotation example.com/role',
    );
    expect((await ask('a.test/x')).notes[0]).toContain('the pod has no service account');
    expect(requestsTo('p')).toHaveLength(runs);
    expect(requestsTo('p')[0]).toMatchObject({
      serviceAccountToken: (
        await OBJECTS.token(scope, scheduled('1', 'a'), { audience: 'registry' })
      ).token,
      serviceAccountAnnotations: { 'example.com/role': 'puller' },
    });
  },
);

test("a pod's token is a password only where no other pod would get it, and a static pod gets none", async () => {
  await using scope = testScope();
  const script = `TOKEN=$(echo "$REQUEST" | cut -d'"' -f16)\n${answering({ '*.test': { password: '$TOKEN' } })}`;
  const { ask } = setUp(scope, {
    shared: { script, tokenAttributes: TOKENS },
    apart: {
      script,
      tokenAttributes: { ...TOKENS, cacheType: 'Token', requireServiceAccount: false },
    },
  });
  expect(await ask('a.test/x', scheduled('1', 'a'))).toMatchObject({
    keys: [{ auth: { password: expect.stringMatching(/^1\./) } }],
    notes: [expect.stringMatching(/shared.*needs cacheType: Token/)],
  });
  expect((await ask('a.test/x')).keys).toMatchObject([
    { auth: { password: '' }, proofs: ['anyone'] },
  ]);
});

test.each([
  [5, [200, 400]],
  [0, []],
])('at %i pulls a second, those past the burst wait %j ms', async (registryPullQps, expected) => {
  const waits = [];
  const rate = new PullRate({ registryPullQps, registryBurst: 10 });
  for (const now of [0, 60_000]) {
    const scope = { clock: { monotonic: () => now }, sleep: async (ms) => waits.push(ms) };
    for (let pull = 0; pull < 12; pull++) await rate.take(scope);
    expect(waits.splice(0)).toEqual(expected);
  }
});
