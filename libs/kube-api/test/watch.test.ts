import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { listAndWatch } from '../src/index.js';
import { faultyServer } from './server.js';

const item = (name, resourceVersion) => ({ metadata: { name, uid: name, resourceVersion } });
const line = (type, object) => `${JSON.stringify({ type, object })}\n`;
const list = (resourceVersion, names, more = {}) =>
  JSON.stringify({
    metadata: { resourceVersion, ...more },
    items: names.map((name) => item(name, '1')),
  });

/** Answers each request with the next step of a script, and then says nothing. */
async function watchScript(scope, script, options = {}) {
  const server = await faultyServer(scope, ({ response, count }) => script[count - 1]?.(response));
  const heard = [];
  const watcher = scope.child('watcher');
  listAndWatch(watcher, server.client, {
    path: '/things',
    fieldSelector: '',
    onList: (items) => heard.push(`list ${items.map(({ metadata }) => metadata.name)}`),
    onChange: ({ metadata }, deleted) => heard.push(`${deleted ? '-' : '+'}${metadata.name}`),
    ...options,
  });
  const asked = () =>
    server.seen.requests.map(({ query }) =>
      query.has('watch')
        ? `watch ${query.get('resourceVersion')}`
        : `list ${query.get('continue') ?? ''}`.trim(),
    );
  return { ...server, heard, asked, watcher };
}

test('it lists in pages, and goes on from the last version that it saw', async () => {
  await using scope = testScope();
  const added = Buffer.from(line('ADDED', item('é', '6')));
  const split = added.indexOf(0xa9);
  const { heard, asked, watcher, seen } = await watchScript(scope, [
    (response) => response.end(list('5', ['a'], { continue: 'more' })),
    (response) => response.end(list('5', ['b'])),
    (response) =>
      response.write(added.subarray(0, split), () => {
        response.write(added.subarray(split));
        response.end(line('DELETED', item('a', '7')) + line('BOOKMARK', item('', '9')));
      }),
    (response) => response.write(`${line('ADDED', item('c', '10'))}{"ty`, () => response.destroy()),
  ]);
  await expect.poll(asked).toEqual(['list', 'list more', 'watch 5', 'watch 9', 'watch 10']);
  expect(heard).toEqual(['list a,b', '+é', '-a', '+c']);
  await watcher.close();
  await expect.poll(() => seen.unfinished).toBe(0);
});

test('an expired watch lists again, whether the status or an event says so', async () => {
  await using scope = testScope();
  const { heard, asked } = await watchScript(scope, [
    (response) => response.end(list('1', ['a'])),
    (response) => response.write(line('ERROR', { code: 410, message: 'too old' })),
    (response) => response.end(list('2', ['b'])),
    (response) => response.writeHead(410).end(),
    (response) => response.end(list('3', [])),
  ]);
  await expect.poll(asked).toEqual(['list', 'watch 1', 'list', 'watch 2', 'list', 'watch 3']);
  expect(heard).toEqual(['list a', 'list b', 'list ']);
});

test('a silent watch goes on from its version, with no new list', async () => {
  await using scope = testScope();
  const failures = [];
  let closed = false;
  const { heard, asked } = await watchScript(
    scope,
    [
      (response) => response.end(list('1', ['a'])),
      (response) => response.on('close', () => (closed = true)).writeHead(200),
      (response) => response.write(line('ADDED', item('b', '2'))),
    ],
    { silenceMs: 2_000, onHealth: (failure) => failure && failures.push(failure.message) },
  );
  await expect.poll(() => heard).toEqual(['list a', '+b']);
  expect(asked().slice(0, 3)).toEqual(['list', 'watch 1', 'watch 1']);
  expect([failures, closed]).toEqual([[], true]);
});

test('a list that fails is never taken for an empty one', async () => {
  await using scope = testScope();
  const { heard } = await watchScript(scope, [
    (response) => response.writeHead(503).end('{"items":[]}'),
    (response) => response.end(list('1', ['a'], { continue: 'more' })),
    (response) => response.writeHead(410).end(),
    (response) => response.end(list('2', ['a', 'b'])),
  ]);
  await expect.poll(() => heard).toEqual(['list a,b']);
});
