import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { runProbe } from '../src/index.js';
import { HEADERS, headLines, PATHS, REPLIES, startEndpoints } from './endpoints.js';

// The same tables are run against the real kubelet, in e2e/parity.
const probe = (scope, httpGet, timeoutSeconds = 20) =>
  runProbe(scope, { httpGet, timeoutSeconds }, { podIP: '127.0.0.1', ports: [] }).then(
    ({ ok }) => (ok ? 'pass' : 'fail'),
    () => 'none',
  );

test("a probe judges each reply as the kubelet's does", async () => {
  await using scope = testScope();
  const { port, h2Port } = await startEndpoints(scope);
  const verdicts = await Promise.all(
    REPLIES.map(async ([, name, , staysOpen], index) => [
      await probe(scope, { port, path: `/reply/${index}` }, staysOpen ? 3 : undefined),
      name,
    ]),
  );
  expect(verdicts).toEqual(REPLIES.map((row) => row.slice(0, 2)));
  expect(await probe(scope, { port: h2Port, scheme: 'HTTPS' })).toBe('pass');
});

test("a probe asks what the kubelet's asks", async () => {
  await using scope = testScope();
  const { port, heads } = await startEndpoints(scope);
  for (const [path] of PATHS) await probe(scope, { port, path, httpHeaders: HEADERS });
  expect([...heads]).toEqual(PATHS.map(([, target]) => [target, headLines(port)]));
  const smuggled = [{ name: 'A', value: 'b\r\nC: d' }];
  expect(await probe(scope, { port, path: '/smuggled', httpHeaders: smuggled })).toBe('fail');
  expect(heads.has('/smuggled')).toBe(false);
});
