import { existsSync, lstatSync, readdirSync, readFileSync, statSync, truncateSync } from 'node:fs';
import { get } from 'node:http';
import { dirname, join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { addNetwork } from '@caulk/tools/cluster';
import {
  describeWith,
  mountsUnder,
  NODE_IP,
  program,
  programFiles,
  REPOSITORY,
  runOk,
  spawnOwned,
  tempDir,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { shared } from '../cluster/support.js';
import { kubectlTests } from './kubectl.js';
import { eventually, NEEDS, startBox } from './lab.js';

const EXAMPLE = join(REPOSITORY, 'examples/visits');
const FILES = readdirSync(EXAMPLE);
const PASSWORD = 'change-me';

function request() {
  return new Promise((resolve) => {
    get({ host: NODE_IP, port: 30080, agent: false, timeout: 20_000 }, (response) =>
      resolve(
        response
          .setEncoding('utf8')
          .toArray()
          .then((chunks) => chunks.join('').trim(), String),
      ),
    )
      .on('timeout', () => resolve('no answer'))
      .on('error', (error) => resolve(String(error)));
  });
}

async function startVisits(scope) {
  const box = await startBox(scope);
  // Stand-ins, under the example's names.
  await box.containerd.importImage(
    { name: 'docker.io/library/busybox:1.36' },
    {
      name: 'docker.io/library/redis:7.4-alpine',
      files: programFiles('redis-check-rdb', 'bin/redis-server'),
    },
  );
  const install = (file, from = '', to = '') =>
    box.agent.writeManifest(file, readFileSync(join(EXAMPLE, file), 'utf8').replace(from, to));
  let visits = 0;
  /** Each visit is counted in the database, so each shows that no data was lost. */
  const visit = async (greeting = 'Welcome') =>
    expect(await request()).toBe(`${greeting}, visitor ${++visits}`);
  return {
    ...box,
    install,
    visit,
    visits: () => visits,
    async allUp() {
      await box.rolledOut('sts/db');
      await box.rolledOut('deploy/web');
      await eventually(async () => (await box.rules()).join().match(/--dport 30080/g)).toHaveLength(
        2,
      );
    },
    async whileVisiting(work) {
      let isOver = false;
      const visiting = (async () => {
        while (!isOver) await visit().then(() => scope.sleep(100));
      })();
      await Promise.all([work().finally(() => (isOver = true)), visiting]);
    },
  };
}

/** Those that a user other than root can get to and read. */
function openFiles(path) {
  const stats = lstatSync(path);
  if (stats.isFile()) return stats.mode & 0o004 ? [path] : [];
  return stats.isDirectory() && stats.mode & 0o001
    ? readdirSync(path).flatMap((name) => openFiles(join(path, name)))
    : [];
}

describeWith([...NEEDS, 'redis-check-rdb', 'kubectl-1.20', 'k9s'], 'the example app', () => {
  const box = shared(startVisits);
  const data = () => join(box.agent.rootDir, 'volumes/default/data-db-0');

  test('has none of its code loaded while the node has only a Pod', async () => {
    box.write('plain');
    await box.ready('plain');
    const loaded = async () => (await box.caulk('inspect pod-runner -o json')).includes('"app"');
    expect([
      await loaded(),
      existsSync(join(box.agent.rootDir, 'caulk/pod-runner/objects.json')),
    ]).toEqual([false, false]);
    box.install('config.yaml');
    await eventually(loaded).toBe(true);
    box.remove('plain');
    await box.gone('plain');
  });

  test('starts from its files, and answers another machine', async () => {
    FILES.forEach((file) => box.install(file));
    await box.allUp();
    await box.visit('Hello');
    const outside = await addNetwork(box.scope, 1);
    const wget = [program('busybox'), 'wget', '-qO-', `http://${NODE_IP}:30080/greeting`];
    expect(await runOk(box.scope, 'nsenter', [`--net=${outside.path}`, ...wget])).toBe('Hello');
    expect(statSync(data())).toMatchObject({ gid: 999 });
    expect(statSync(dirname(dirname(data()))).mode & 0o777).toBe(0o700);
    expect(await box.problems()).toEqual([]);
  });

  kubectlTests(box);

  test('takes an edit of its config with no restart', async () => {
    const before = await box.running();
    box.install('config.yaml', 'Hello', 'Welcome');
    for (const pod of await box.names('web-'))
      await eventually(() => box.kubectl(`exec ${pod} -- cat /www/greeting`)).toBe('Welcome');
    await box.visit();
    expect(await box.running()).toEqual(before);
  });

  test('stays up through a bad image, a missing Secret, a crash and their rollback', () =>
    box.whileVisiting(async () => {
      const before = await box.running();
      box.install('web.yaml', 'busybox:1.36', 'localhost/busybxo:1.36');
      box.install('db.yaml', 'name: db, key', 'name: bd, key');
      await eventually(box.problems).toEqual(
        expect.arrayContaining([
          expect.stringMatching(/pod default\/web-.* waits .*busybxo/),
          expect.stringMatching(
            /StatefulSet default\/db .*the old pod runs on: secret "bd" not found/,
          ),
        ]),
      );
      box.install('db.yaml', 'redis:7.4-alpine', 'localhost/redsi:7');
      await eventually(box.problems).toContainEqual(
        expect.stringMatching(/StatefulSet default\/db .*the old pod runs on: .*redsi/),
      );
      expect(await box.running()).toEqual(before);

      box.install('web.yaml', /trap exit.*wait/, 'echo no such option; exit 2');
      const hasCrashed = ({ status }) => status.containerStatuses[0].restartCount > 0;
      await eventually(async () => (await box.pods('web-')).filter(hasCrashed)).toHaveLength(1);
      const { name } = (await box.pods('web-')).find(hasCrashed).metadata;

      box.install('web.yaml');
      box.install('db.yaml');
      await eventually(box.problems).toEqual([]);
      await eventually(() => box.kubectl(`get pod ${name} -o jsonpath={.status.phase}`)).toBe(
        'Failed',
      );
      expect(await box.kubectl(`logs ${name}`)).toBe('no such option\n');
      expect(await box.running()).toEqual(before);
    }));

  test('rolls at `caulk restart`, with no failed request', () =>
    box.whileVisiting(async () => {
      const [web, db] = [await box.running('web-'), await box.running('db-')];
      expect(await box.caulk('restart web')).toBe('Deployment default/web is being restarted.\n');
      await box.rolledOut('deploy/web');
      await eventually(async () =>
        (await box.running('web-')).filter((id) => web.includes(id)),
      ).toEqual([]);
      await eventually(async () =>
        (await box.pods()).filter(({ metadata }) => metadata.deletionTimestamp),
      ).toEqual([]);
      expect(await box.running('web-')).toHaveLength(2);
      expect(await box.running('db-')).toEqual(db);
    }));

  test('serves while the agent is dead, and is found again as it was', async () => {
    const [containers, rules, names] = [await box.running(), await box.rules(), await box.names()];
    await box.agent.kill();
    await box.visit();
    await box.whileVisiting(async () => {
      await box.agent.start();
      await box.allUp();
    });
    expect(await box.running()).toEqual(containers);
    expect(await box.names()).toEqual(names);
    const withoutCounters = (lines) => lines.filter((line) => line.startsWith('-A'));
    expect(withoutCounters(await box.rules())).toEqual(withoutCounters(rules));
  });

  test('comes back after a power cut, at the same address, though a file is broken', async () => {
    const { clusterIP } = (await box.get('svc/web')).spec;
    const before = await box.running();
    await box.agent.kill();
    for (const id of (await box.containerd.ctr('tasks', 'list', '-q')).trim().split('\n'))
      await box.containerd
        .ctr('tasks', 'kill', '--all', '--signal', 'KILL', id)
        .catch(() => undefined);
    await box.containerd.stop();
    for (const mount of mountsUnder(join(box.agent.rootDir, 'pods')))
      await runOk(box.scope, 'umount', [mount]);
    await runOk(box.scope, 'iptables-restore', [], { input: '*nat\nCOMMIT\n*filter\nCOMMIT\n' });
    const unsynced = readdirSync('/var/lib/cni/results');
    expect(unsynced).not.toEqual([]);
    for (const name of unsynced) truncateSync(join('/var/lib/cni/results', name));
    box.install('secret.yaml', PASSWORD, `"${PASSWORD}`);
    await box.containerd.start();
    await box.agent.start();
    await eventually(async () =>
      (await box.running()).filter((id) => !before.includes(id)),
    ).toHaveLength(3);
    await box.allUp();
    await box.visit();
    expect((await box.get('svc/web')).spec.clusterIP).toBe(clusterIP);
    expect(await box.problems()).toContainEqual(
      expect.stringContaining('secret.yaml: its last good version stays in use'),
    );
  });

  test('runs its nightly job at once, if asked', async () => {
    await using scope = testScope();
    const env = { KUBECONFIG: await box.agent.kubeconfig(), HOME: tempDir(scope) };
    const events = spawnOwned(scope, program('kubectl'), ['get', 'events', '--watch'], { env });
    await events.waitForOutput('Created pod: db-0');
    await box.caulk('restart cronjob/nightly');
    await events.waitForOutput(/cronjob\/nightly +Job nightly-\d+ completed/, 60_000);
    const [job] = (await box.get('jobs')).items;
    await box.kubectl(`wait --for=condition=Complete job/${job.metadata.name} --timeout 60s`);
    expect(await box.kubectl(`logs job/${job.metadata.name}`)).toBe(
      `Saved ${box.visits()} visits\n`,
    );
    expect(await box.kubectl('get cronjob nightly')).toMatch(
      /nightly +30 2 \* \* \* +Etc\/UTC +False +0/,
    );
  });

  test('has kept the password out of all that is not the Secret', async () => {
    const shown = [
      box.agent.logs(),
      JSON.stringify(await (await box.bus()).history()),
      await box.kubectl('describe all,secrets,configmaps'),
      await box.kubectl('get events,pods -o yaml'),
      await box.caulk('describe db-0'),
      (await box.agent.caulk('status', '-o', 'json')).stdout,
      JSON.stringify(
        await box.agent.caulk('validate', '-o', 'json', EXAMPLE, box.agent.manifestDir),
      ),
      ...[box.agent.rootDir, '/var/log/pods']
        .flatMap(openFiles)
        .map((file) => readFileSync(file, 'utf8')),
    ];
    for (const text of shown) {
      expect(text).not.toContain(PASSWORD);
      expect(text).not.toContain(btoa(PASSWORD));
    }
    expect((await box.get('secret/db')).data).toEqual({ password: btoa(PASSWORD) });
  });

  test('keeps its data through removal and return, until `caulk volumes rm`', async () => {
    expect(await box.agent.caulk('volumes', 'rm', 'data-db-0')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('pod default/db-0 uses the claim'),
    });
    box.delete(...FILES);
    await box.expectClean();
    await box.agent.stop();
    await box.agent.start();
    expect(await box.caulk('volumes')).toMatch(new RegExp(`default/data-db-0 +kept +${data()}`));

    FILES.forEach((file) => box.install(file));
    await box.allUp();
    await box.visit('Hello');

    box.delete(...FILES);
    await box.expectClean();
    expect(await box.caulk('volumes rm default/data-db-0')).toBe(`Deleted ${data()}.\n`);
    expect(existsSync(data())).toBe(false);
    expect(await box.caulk('volumes')).toBe('No volumes.\n');
    expect(readdirSync(join(box.agent.rootDir, 'caulk/pod-runner'))).not.toContain('objects.json');
  });
});
