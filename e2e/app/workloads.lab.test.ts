import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, NODE_IP, program, runOk, tempDir } from '@caulk/tools/lab';
import { afterEach, expect, test } from 'vitest';
import { shared } from '../cluster/support.js';
import { POLITE } from '../pods/node.js';
import { PASSWORD, startRegistry } from '../workloads/registry.js';
import { eventually, job, main, NEEDS, object, service, startBox, workload } from './lab.js';

const SERVE = 'trap exit TERM; hostname >/tmp/index.html; httpd -f -p 8080 -h /tmp & wait';
const pod = (name, spec) => object('Pod', name, { spec: { containers: [main()], ...spec } });
const mounting = (script) => main(script, { volumeMounts: [{ name: 'v', mountPath: '/v' }] });
const claim = (name, spec = {}) =>
  object('PersistentVolumeClaim', name, {
    spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } }, ...spec },
  });

describeWith([...NEEDS, 'helm', 'conntrack', 'docker-registry'], 'a node with no cluster', () => {
  const box = shared(startBox);
  const inPod = (name, script) => box.kubectl(`exec ${name} -- sh -c`, script);
  afterEach(async () => {
    box.delete('app');
    await box.expectClean();
  });

  test("runs Helm's starter chart, but for its test hook", async () => {
    const directory = tempDir(box.scope);
    const helm = (...args) =>
      runOk(box.scope, program('helm'), args, { cwd: directory, env: { HOME: directory } });
    await helm('create', 'shop');
    const rendered = await helm('template', 'demo', 'shop');
    const [, image] = /image: "(nginx:.*)"/.exec(rendered);
    await box.containerd.importImage({
      name: `docker.io/library/${image}`,
      config: { Cmd: ['sh', '-c', SERVE.replace('8080', '80')] },
    });
    const file = box.agent.writeManifest('app', rendered);
    await box.rolledOut('deploy/demo-shop');
    const [name, ...others] = await box.names();
    expect(others).toEqual([]);
    // From the only pod, so back to itself.
    await eventually(() =>
      inPod(name, 'wget -qO- demo-shop.default.svc.cluster.local || true'),
    ).toBe(`${name}\n`);
    expect(await box.problems()).toEqual([]);
    const skipped = /note: .*helm.sh\/hook.*: "demo-shop-test-connection" is skipped/;
    expect(await box.agent.caulk('validate', file)).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(skipped),
    });
  });

  test('runs what kustomize has made, and rolls when a generated name changes', async () => {
    const directory = tempDir(box.scope);
    const container = main(POLITE, {
      envFrom: [{ configMapRef: { name: 'settings' }, prefix: 'MY_' }],
    });
    writeFileSync(
      join(directory, 'set.json'),
      JSON.stringify(
        workload('DaemonSet', 'agent', { containers: [container], serviceAccountName: 'agent' }),
      ),
    );
    for (const [index, level] of ['low', 'high'].entries()) {
      const kustomization = {
        namespace: 'tools',
        resources: ['set.json'],
        configMapGenerator: [{ name: 'settings', literals: [`LEVEL=${level}`] }],
      };
      writeFileSync(join(directory, 'kustomization.yaml'), JSON.stringify(kustomization));
      box.agent.writeManifest('app', await box.kubectl(`kustomize ${directory}`));
      await eventually(
        async () =>
          (
            await box.agent.kubectl(
              '-n',
              'tools',
              'get',
              'ds/agent',
              '-o',
              'jsonpath={.metadata.generation}',
            )
          ).stdout,
      ).toBe(`${index + 1}`);
      await box.kubectl('-n tools rollout status ds/agent');
      expect(await box.kubectl('-n tools describe ds/agent')).toMatch(
        /Desired Number of Nodes Scheduled: 1/,
      );
      expect(
        await box.kubectl(
          '-n tools exec ds/agent -- sh -c',
          'echo $MY_LEVEL; ls /var/run/secrets 2>/dev/null; true',
        ),
      ).toBe(`${level}\n`);
    }
  });

  test('leads a Service to its ready pods, under each name', async () => {
    const server = main(`touch /tmp/ready; ${SERVE}`, {
      readinessProbe: {
        httpGet: { port: 8080, path: '/ready' },
        periodSeconds: 1,
        timeoutSeconds: 10,
        failureThreshold: 1,
      },
    });
    const set = workload(
      'StatefulSet',
      'web',
      { containers: [server] },
      { replicas: 2, serviceName: 'peers' },
    );
    const peers = service('peers', { clusterIP: 'None', selector: { app: 'web' } });
    box.save('app', pod('client'), set, peers);
    await box.rolledOut('sts/web');
    // The client runs already when this Service comes.
    box.save('app', pod('client'), set, peers, service('web'));
    const answers = async (host) =>
      [
        ...new Set(
          (await inPod('client-node', `for i in $(seq 30); do wget -qO- ${host} 2>&1; done; true`))
            .trim()
            .split('\n'),
        ),
      ].sort();
    await eventually(() => answers('web')).toEqual(['web-0', 'web-1']);
    expect(await answers('web-1.peers.default.svc.cluster.local:8080')).toEqual(['web-1']);
    expect(await inPod('web-0', 'hostname -f')).toBe('web-0.peers.default.svc.cluster.local\n');

    await inPod('web-0', 'rm /tmp/ready');
    await eventually(() => answers('web.default')).toEqual(['web-1']);
    await eventually(() => answers('peers:8080')).toEqual(['web-1']);
    await inPod('web-1', 'rm /tmp/ready');
    await eventually(() => answers('web')).toEqual([expect.stringContaining('Connection refused')]);

    await box.caulk('restart pod/client');
    const { clusterIP } = (await box.get('svc/web')).spec;
    await eventually(
      async () => (await box.agent.kubectl('exec', 'client-node', '--', 'env')).stdout,
    ).toContain(`WEB_SERVICE_HOST=${clusterIP}\n`);

    const [chain] = /CAULK-\w+/.exec((await box.rules()).join());
    await runOk(box.scope, 'iptables', [
      '-t',
      'nat',
      '-A',
      chain,
      ...'-d 10.96.9.9 -m comment --comment default/gone -j DNAT --to-destination 10.88.9.9'.split(
        ' ',
      ),
    ]);
    await inPod(
      'client-node',
      `sed 's/^# End of/10.96.9.9\\tgone\\n&/' /etc/hosts >/tmp/hosts; cat /tmp/hosts >/etc/hosts`,
    );
    const { leaks } = JSON.parse((await box.agent.caulk('leaks', '-o', 'json')).stdout);
    expect(leaks).toMatchObject([
      { kind: 'orphaned-rule', message: expect.stringContaining('default/gone') },
      { kind: 'orphaned-name', message: expect.stringContaining('10.96.9.9 gone') },
    ]);
  });

  test('moves a steady UDP flow to the pod that is there now', async () => {
    await using scope = testScope();
    // Two servers on the node stand behind two pods of its network.
    const listen = async (port) => {
      const socket = createSocket('udp4').bind(port);
      scope.defer(() => socket.close(), 'socket');
      await once(socket, 'listening');
      return socket;
    };
    const heardAt = [];
    for (const port of [7001, 7002]) (await listen(port)).on('message', () => heardAt.push(port));
    const client = await listen(0);
    const send = () => (client.send('ping', 30053, NODE_IP), heardAt.at(-1));
    const app = (containerPort) => [
      workload('Deployment', 'dns', {
        hostNetwork: true,
        containers: [main(POLITE, { ports: [{ name: 'dns', containerPort, protocol: 'UDP' }] })],
      }),
      service('dns', {
        type: 'NodePort',
        ports: [{ port: 53, targetPort: 'dns', protocol: 'UDP', nodePort: 30053 }],
      }),
    ];
    for (const port of [7001, 7002]) {
      box.save('app', ...app(port));
      await eventually(send).toBe(port);
    }
  });

  test('keeps a Pod until its edit could start, and its emptyDir through a restart', async () => {
    const edited = (more = {}, spec = {}) =>
      pod('solo', {
        containers: [{ ...mounting(`echo life >>/v/lives; ${POLITE}`), ...more }],
        volumes: [{ name: 'v', emptyDir: {} }],
        ...spec,
      });
    box.save('app', edited());
    await box.ready('solo');
    const before = await box.running();
    const password = {
      env: [{ name: 'P', valueFrom: { secretKeyRef: { name: 'login', key: 'password' } } }],
    };
    for (const [manifest, cause] of [
      [edited({ image: 'localhost/busybxo:1' }), /busybxo/],
      [edited({ resources: { requests: { memory: '64Ti' } } }), /requests .* of memory/],
      [edited({ resources: { limits: { 'example.com/gpo': 1 } } }), /example.com\/gpo/],
      [edited({ securityContext: { runAsNonRoot: true } }), /image will run as root/],
      [
        edited({}, { volumes: [{ name: 'v', hostPath: { path: '/sev', type: 'Directory' } }] }),
        /sev is not a directory/,
      ],
      [
        edited({}, { volumes: [{ name: 'v', persistentVolumeClaim: { claimName: 'dta' } }] }),
        /"dta" not found/,
      ],
      [edited(password), /secret "login" not found/],
    ]) {
      box.save('app', manifest);
      await eventually(async () => (await box.view('solo')).waiting?.message).toMatch(cause);
      expect(await box.running()).toEqual(before);
    }
    await box.agent.kill();
    await box.agent.start();
    await eventually(
      async () => (await box.view('solo').catch(() => undefined))?.waiting?.message,
    ).toMatch(/"login" not found/);
    expect(await box.running()).toEqual(before);

    const login = (value) => object('Secret', 'login', { stringData: { password: value } });
    const shown = async () =>
      (await box.agent.kubectl('exec', 'solo-node', '--', 'sh', '-c', 'echo $P $(cat /v/lives)'))
        .stdout;
    box.save('app', edited(password), login('one'));
    await eventually(shown).toBe('one life\n');
    box.save('app', edited(password), login('two'));
    await eventually(() => box.events('solo', 'pod-warning')).toMatchObject([
      { reason: 'VariablesOutdated' },
    ]);
    await box.caulk('restart solo');
    await eventually(shown).toBe('two life life\n');

    box.save('app', edited(password));
    await eventually(async () => (await box.get('secrets')).items).toEqual([]);
    expect((await box.agent.caulk('restart', 'solo')).stderr).toContain(
      'left as it is, since it could not start again',
    );
    expect(await shown()).toBe('two life life\n');
  });

  test('pulls with a Secret of the directory, once that is right', async () => {
    await using scope = testScope();
    const { host, image } = await startRegistry(scope, box, { marker: 'private' });
    const login = (password) =>
      object('Secret', 'registry', {
        type: 'kubernetes.io/dockerconfigjson',
        stringData: {
          '.dockerconfigjson': JSON.stringify({
            auths: { [host]: { username: 'user', password } },
          }),
        },
      });
    const puller = pod('puller', {
      imagePullSecrets: [{ name: 'registry' }],
      containers: [main(POLITE, { image })],
    });
    box.save('app', puller, login('wrong'));
    await eventually(async () => (await box.view('puller'))?.waiting?.message).toContain('401');
    box.save('app', puller, login(PASSWORD));
    await box.ready('puller');
  });

  test('binds a claim to a PersistentVolume, and never moves it by itself', async () => {
    const path = tempDir(box.scope);
    const volume = object('PersistentVolume', 'disk', {
      spec: {
        storageClassName: 'manual',
        capacity: { storage: '2Gi' },
        accessModes: ['ReadWriteOnce'],
        hostPath: { path },
      },
    });
    const writer = (word) =>
      job(
        'write',
        '',
        {},
        {
          containers: [mounting(`echo ${word} >>/v/words`)],
          volumes: [{ name: 'v', persistentVolumeClaim: { claimName: 'files' } }],
        },
      );
    const files = claim('files', { storageClassName: 'manual' });
    const phases = async () => (await box.pods()).map(({ status }) => status.phase);
    box.save('app', volume, files, writer('one'));
    await eventually(phases).toEqual(['Succeeded']);
    expect(await box.kubectl('get pv')).toMatch(/disk +2Gi +RWO +Bound +files +manual/);
    expect(await box.kubectl('describe pv')).toMatch(/Claim: +default\/files/);

    box.save('app', files, writer('two'));
    await eventually(box.problems).toContainEqual(
      expect.stringContaining('no file has its PersistentVolume "disk"'),
    );
    box.save('app', volume, files, writer('two'));
    await eventually(() => readFileSync(join(path, 'words'), 'utf8')).toBe('one\ntwo\n');
    await eventually(
      async () => (await box.agent.caulk('volumes', 'rm', 'files')).stdout,
    ).toContain('Its files are not deleted');
    expect(readFileSync(join(path, 'words'), 'utf8')).toBe('one\ntwo\n');
  });

  test('retries a Job, gives up at its limit, and runs neither again after a restart', async () => {
    const volumes = [{ name: 'v', hostPath: { path: box.shared } }];
    const counting = (name, script, spec, restartPolicy = 'Never') =>
      job(name, '', spec, {
        restartPolicy,
        volumes,
        containers: [mounting(`echo x$JOB_COMPLETION_INDEX >>/v/${name}; ${script}`)],
      });
    const runs = (name) => readFileSync(join(box.shared, name), 'utf8').trim().split('\n').sort();
    box.save(
      'app',
      counting('second', '[ $(wc -l </v/second) = 2 ]', { ttlSecondsAfterFinished: 0 }),
      counting('never', 'echo it broke; exit 1', { backoffLimit: 1 }, 'OnFailure'),
      counting('shards', 'true', { completions: 3, parallelism: 2, completionMode: 'Indexed' }),
    );
    const table = /never +Failed +0\/1 .*\nsecond +Complete +1\/1 .*\nshards +Complete +3\/3/;
    await eventually(() => box.kubectl('get jobs')).toMatch(table);
    await eventually(() => box.names('second')).toEqual([]);
    expect(await box.kubectl('logs job/never')).toBe('it broke\n');
    expect(await box.kubectl('describe jobs')).toMatch(/Warning +BackoffLimitExceeded/);

    await box.agent.kill();
    await box.agent.start();
    await eventually(async () => (await box.agent.kubectl('get', 'jobs')).stdout).toMatch(table);
    expect(await box.problems()).toEqual([
      expect.stringContaining('Job default/never (BackoffLimitExceeded)'),
    ]);
    await box.caulk('restart job/shards');
    await eventually(() => runs('shards')).toEqual(['x0', 'x0', 'x1', 'x1', 'x2', 'x2']);
    expect([runs('second'), runs('never')]).toEqual([
      ['x', 'x'],
      ['x', 'x'],
    ]);
  });
});
