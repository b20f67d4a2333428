import {
  appendFileSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { basename, join } from 'node:path';
import { countByKind } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { rounds, runOk, tempDir } from '@caulk/tools/lab';
import { describe, expect, test, vi } from 'vitest';
import { watchManifests } from '../../src/sources/manifests/index.js';
import { completeness } from '../../src/sources/manifests/unfinished.js';
import { serviceWithoutBus } from './service.js';

const LAST_LINE = '  hostPID: true\n';
const pod = (name, tag = 10) =>
  `apiVersion: v1\nkind: Pod\nmetadata: {name: ${name}}\nspec:\n  containers:\n  - name: c\n    image: i:${tag}\n${LAST_LINE}`;
const summary = ({ pods }) =>
  pods.map(
    ({ pod, origin }) => `${basename(origin)} ${pod.metadata.name} ${pod.spec.containers[0].image}`,
  );
const A = 'a.yaml a-node i:10';

/** No rescan comes within a test, so whatever it sees came by a watch. */
function node(scope, files = { 'a.yaml': pod('a') }) {
  const [home, stateDir] = [tempDir(scope), tempDir(scope)];
  const directory = join(home, 'manifests');
  const at = (name) => join(directory, name);
  mkdirSync(directory);
  for (const [name, text] of Object.entries(files)) writeFileSync(at(name), text);
  const start = (settings = {}) => {
    const service = serviceWithoutBus(
      scope.child('agent'),
      { staticPodPath: directory, fileCheckFrequencyMs: 3_600_000, ...settings },
      stateDir,
    );
    const states = [];
    watchManifests(service, ({ ready, pods, objects }) =>
      states.push({ ready, pods, ...(objects.length > 0 && { objects }) }),
    );
    return {
      states,
      problems: service.problems,
      stop: () => service.scope.close(),
      runs: (...pods) =>
        expect.poll(() => states.length > 0 && summary(states.at(-1))).toEqual(pods),
      reports: (pattern) =>
        expect.poll(service.problems).toContainEqual(expect.stringMatching(pattern)),
    };
  };
  return {
    home,
    stateDir,
    directory,
    at,
    start,
    write: (name, text) => writeFileSync(at(name), text),
  };
}

test('a save, an edit and a removal each give one new state, and a restored file has its UID', async () => {
  await using scope = testScope();
  const { start, write, at } = node(scope, {});
  const agent = start();
  await agent.runs();
  write('a.yaml', pod('a'));
  await agent.runs(A);
  write('a.yaml', pod('a', 2));
  await agent.runs('a.yaml a-node i:2');
  rmSync(at('a.yaml'));
  await agent.runs();
  write('a.yaml', pod('a'));
  await agent.runs(A);
  const uids = agent.states.map(({ pods }) => pods[0]?.pod.metadata.uid);
  expect(uids).toEqual([
    undefined,
    uids[1],
    expect.not.stringMatching(uids[1]),
    undefined,
    uids[1],
  ]);
  expect(agent.states.every(({ ready }) => ready)).toBe(true);
});

test('an edit changes the revision of a pod that sets its own UID', async () => {
  await using scope = testScope();
  const { start, write } = node(scope, { 'a.yaml': pod('a, uid: u') });
  const agent = start();
  await agent.runs(A);
  write('a.yaml', pod('a, uid: u', 2));
  await agent.runs('a.yaml a-node i:2');
  expect(agent.states[1].pods[0].revision).not.toBe(agent.states[0].pods[0].revision);
});

describe('no way of saving restarts an unchanged pod', () => {
  const text = pod('a');
  // Each step is seen by a scan before the next is made.
  test.for(
    Object.entries({
      'rename away, then write': [
        ({ at }) => renameSync(at('a.yaml'), at('a.yaml~')),
        ({ write }) => write('a.yaml', text),
        ({ at }) => rmSync(at('a.yaml~')),
      ],
      'truncate, then write in pieces': [
        ({ at }) => truncateSync(at('a.yaml')),
        ({ write }) => write('a.yaml', text.slice(0, -LAST_LINE.length - 2)),
        ({ at }) => appendFileSync(at('a.yaml'), '0\n'),
        ({ at }) => appendFileSync(at('a.yaml'), LAST_LINE),
      ],
      'a temporary file that sorts first': [
        ({ write }) => write('4913', text),
        ({ at }) => renameSync(at('4913'), at('a.yaml')),
      ],
      'a new comment': [({ write }) => write('a.yaml', `# why\n${text}`)],
    }),
  )('%s', async ([, steps]) => {
    await using scope = testScope();
    const files = node(scope);
    const agent = files.start();
    await agent.runs(A);
    for (const [index, step] of steps.entries()) {
      step(files);
      files.write(`marker-${index}.bak`, '');
      await agent.reports(`marker-${index}`);
    }
    files.write('b.yaml', pod('b'));
    await agent.runs(A, 'b.yaml b-node i:10');
    expect(agent.states).toHaveLength(2);
    expect(agent.states[1].pods[0]).toBe(agent.states[0].pods[0]);
  });

  test('remove, then write', async () => {
    await using scope = testScope();
    // The hold is short, so the clock stands still.
    vi.useFakeTimers({ toFake: ['performance'] });
    scope.defer(() => vi.useRealTimers());
    const { start, write, at } = node(scope);
    const agent = start();
    const until = async (done) => {
      while (!done()) await scope.sleep(5);
    };
    await until(() => agent.states.length === 1);
    rmSync(at('a.yaml'));
    write('b.yaml', pod('b'));
    await until(() => agent.states.length === 2);
    write('a.yaml', text);
    vi.advanceTimersByTime(10_000);
    write('c.yaml', pod('c'));
    await until(() => agent.states.length === 3);
    expect(agent.states.map((state) => summary(state)[0])).toEqual([A, A, A]);
  });

  test('but last lines that stay away are an edit', async () => {
    await using scope = testScope();
    const { start, write } = node(scope);
    const agent = start();
    await agent.runs(A);
    write('a.yaml', text.replace(LAST_LINE, ''));
    await expect.poll(() => agent.states.at(-1).pods[0].pod.spec.hostPID).toBeUndefined();
  });

  test.each([
    ['a: 1\nb: 2', 'whole'],
    ['a: 3\n', 'whole'],
    ['a: 1\n', 'doubtful'],
    ['a: 3', 'doubtful'],
    [`${'#'.repeat(4095)}\n`, 'doubtful'],
    ['a: 1\nb', 'cut'],
  ])('completeness %#', (content, verdict) => {
    expect(completeness(Buffer.from(content), 'a: 1\nb: 2\n')).toBe(verdict);
  });
});

test.each([
  ['broken', 'spec: [\n', /a.yaml:1: error: is not valid YAML/],
  ['empty', '', /holds no pod/],
  ['invalid', pod('A'), /a.yaml:3: error: metadata.name/],
  ['half-written', pod('a').slice(0, -LAST_LINE.length - 2), /looks half-written/],
  ['huge', '#'.repeat(11 * 1024 * 1024), /larger than 10 MiB/],
])(
  'a file that is %s keeps the last good pod, also across a restart',
  async (_name, text, problem) => {
    await using scope = testScope();
    const { start, write } = node(scope);
    const first = start();
    await first.runs(A);
    write('a.yaml', text);
    await first.reports(problem);
    await first.stop();

    const second = start();
    await second.reports(problem);
    await second.reports(/last good version stays in use/);
    const history = expect.anything();
    expect(second.states).toEqual(
      first.states.map(({ ready, pods }) => ({
        ready,
        pods: pods.map((each) => ({ ...each, history })),
      })),
    );
    expect(second.states).toHaveLength(1);
    write('a.yaml', pod('a', 2));
    await second.runs('a.yaml a-node i:2');
    await expect.poll(second.problems).toEqual([]);
  },
);

describe('two files with one pod', () => {
  test('a backup never overrides, and removing it stops nothing', async () => {
    await using scope = testScope();
    const backups = ['a.yaml.bak', 'a.yaml.backup', 'a.yaml.orig', 'a.yaml~', '#a.yaml#'];
    const { start, at } = node(scope, {
      'a.yaml': pod('a'),
      '.hidden': pod('h'),
      ...Object.fromEntries(backups.map((name) => [name, pod('a', 2)])),
    });
    const agent = start();
    await expect
      .poll(agent.problems)
      .toEqual(backups.map(() => expect.stringContaining('skipped')));
    for (const name of backups) rmSync(at(name));
    await expect.poll(agent.problems).toEqual([]);
    expect(agent.states.map(summary)).toEqual([[A]]);
  });

  test('the file in use wins, also after a restart; else the first by name', async () => {
    await using scope = testScope();
    const { start, write, at } = node(scope, { 'm.yaml': pod('a'), 'z.yaml': pod('a', 3) });
    const first = start();
    await first.runs('m.yaml a-node i:10');
    write('a.yaml', pod('a', 2));
    await first.reports(
      /a.yaml: error: pod default\/a-node is not run, as .*m.yaml has a pod of the same name/,
    );
    await first.stop();
    const second = start();
    await second.runs('m.yaml a-node i:10');
    rmSync(at('m.yaml'));
    await second.runs('a.yaml a-node i:2');
  });

  test('two names with one UID clash too', async () => {
    await using scope = testScope();
    const agent = node(scope, { 'a.yaml': pod('a, uid: u'), 'b.yaml': pod('b, uid: u') }).start();
    await agent.reports(/same uid/);
    await agent.runs(A);
  });
});

describe('the directory', () => {
  test('may be missing, made, replaced and removed', async () => {
    await using scope = testScope();
    const { start, home } = node(scope);
    const directory = join(home, 'not/yet');
    const fill = (text) => {
      mkdirSync(directory, { recursive: true });
      writeFileSync(join(directory, 'a.yaml'), text);
    };
    const agent = start({ staticPodPath: directory });
    await agent.runs();
    fill(pod('a'));
    await agent.runs(A);
    for (const tag of [2, 3]) {
      rmSync(directory, { recursive: true });
      fill(pod('a', tag));
      await agent.runs(`a.yaml a-node i:${tag}`);
      writeFileSync(join(directory, 'a.yaml'), pod('a'));
      await agent.runs(A);
    }
    renameSync(directory, `${directory}.away`);
    await agent.runs();
    expect(agent.states.filter(({ pods }) => pods.length === 0)).toHaveLength(2);
  });

  test('never looks empty while it cannot be read, and is not ready until it has been', async () => {
    await using scope = testScope();
    const { start, directory } = node(scope);
    const first = start();
    await first.runs(A);
    renameSync(directory, `${directory}.away`);
    // A loop of links, since root may read any directory.
    symlinkSync(directory, directory);
    await first.reports(/cannot be read, so its pods stay as they are: ELOOP/);
    expect(first.states).toHaveLength(1);
    await first.stop();

    const second = start();
    await second.reports(/ELOOP/);
    rmSync(directory);
    renameSync(`${directory}.away`, directory);
    await expect
      .poll(() => second.states.map((state) => [state.ready, ...summary(state)]))
      .toEqual([
        [false, A],
        [true, A],
      ]);
  });

  test('may be one file, or absent from the settings', async () => {
    await using scope = testScope();
    const { start, at, write } = node(scope, { 'a.yaml': pod('a'), 'b.yaml': pod('b') });
    const agent = start({ staticPodPath: at('a.yaml') });
    await agent.runs(A);
    write('.next', pod('a', 2));
    renameSync(at('.next'), at('a.yaml'));
    await agent.runs('a.yaml a-node i:2');
    const none = start({ staticPodPath: undefined });
    await expect.poll(() => none.states).toEqual([{ ready: true, pods: [] }]);
  });

  test('follows and watches links, and passes over directories and pipes', async () => {
    await using scope = testScope();
    const { start, at, home } = node(scope, {});
    const target = join(home, 'target');
    writeFileSync(target, pod('a'));
    symlinkSync('../target', at('a.yaml'));
    mkdirSync(at('sub'));
    writeFileSync(at('sub/b.yaml'), pod('b'));
    await runOk(scope, 'mkfifo', [at('pipe')]);
    const agent = start();
    await agent.runs(A);
    await agent.reports(/pipe: error: is not a regular file/);
    rmSync(target);
    await agent.reports(/link to a file that does not exist/);
    writeFileSync(target, pod('a', 2));
    await agent.runs('a.yaml a-node i:2');
    expect(agent.states).toHaveLength(2);
  });

  test('is rescanned for a change that no watch reports', async () => {
    await using scope = testScope();
    const { start, at, home } = node(scope);
    await runOk(scope, 'ln', [at('a.yaml'), join(home, 'hard-link')]);
    const agent = start({ fileCheckFrequencyMs: 100 });
    await agent.runs(A);
    writeFileSync(join(home, 'hard-link'), pod('a', 2));
    await agent.runs('a.yaml a-node i:2');
  });
});

describe('the stored pods', () => {
  test('a file removed while the agent was down is never reported as wanted', async () => {
    await using scope = testScope();
    const { start, at } = node(scope);
    const first = start();
    await first.runs(A);
    await first.stop();
    rmSync(at('a.yaml'));
    const second = start();
    await second.runs();
    expect(second.states).toEqual([{ ready: true, pods: [] }]);
  });

  test('format 1 is read', async () => {
    await using scope = testScope();
    const { start, stateDir, directory } = node(scope, { 'a.yaml': '' });
    const stored = readFileSync(new URL('fixtures/manifests-v1.json', import.meta.url), 'utf8');
    writeFileSync(
      join(stateDir, 'manifests.json'),
      stored.replaceAll('/manifests/', `${directory}/`),
    );
    await start().runs('a.yaml a-node i');
  });

  test('a damaged store is set aside, and a newer one is left alone', async () => {
    await using scope = testScope();
    const { start, stateDir } = node(scope);
    writeFileSync(join(stateDir, 'manifests.json'), '{');
    const first = start();
    await first.runs(A);
    await first.stop();
    writeFileSync(join(stateDir, 'manifests.json'), '{"version": 2}');
    const second = start();
    await second.reports(/run the newer release again/);
    expect(second.states).toEqual([]);
  });
});

test('rounds of new files leave no watch or stored entry', async () => {
  await using scope = testScope();
  const { start, write, at, stateDir } = node(scope);
  const agent = start();
  await agent.runs(A);
  const watchers = () => countByKind(scope.census()).get('watcher');
  const before = watchers();
  const count = rounds(200);
  for (let round = 0; round < count; round++) {
    write(`r${round}.yaml`, pod(`r${round}`));
    await expect.poll(() => summary(agent.states.at(-1)).join()).toContain(`r${round}-node`);
    rmSync(at(`r${round}.yaml`));
  }
  await agent.runs(A);
  await expect.poll(watchers).toBe(before);
  await expect
    .poll(() => JSON.parse(readFileSync(join(stateDir, 'manifests.json'), 'utf8')).data)
    .toMatchObject({ files: [{}], inUse: [[expect.anything(), at('a.yaml')]] });
});
