import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { createGunzip } from 'node:zlib';
import { testScope } from '@caulk/scope/testing';
import { describeWith, NODE_NAME, program, spawnOwned, tempDir } from '@caulk/tools/lab';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { container, dial, echo, OLD, SERVERS, SLOW, SPDY, startNode, WEBSOCKET } from './node.js';

describeWith(['containerd', 'nats-server', 'kubectl', 'kubectl-1.20'], 'real clients', () => {
  let suite, node, web, shell, crashed;

  beforeAll(async () => {
    suite = testScope('clients');
    node = await startNode(suite);
    const hasRestarted = (pod) => pod?.status?.containerStatuses?.[0].lastState?.terminated;
    [web, shell, crashed] = await Promise.all([
      node.addPod('web', container(`echo one; echo two; echo three; ${SERVERS}`), {
        metadata: { labels: { app: 'web' } },
      }),
      node.addPod(
        'shell',
        container('while read line; do echo "got $line"; done', { stdin: true }),
        {
          metadata: { namespace: 'tools' },
        },
      ),
      node.addPod('crashed', container('echo last words; exit 3'), { isReady: hasRestarted }),
    ]);
  }, 180_000);
  afterAll(() => suite.close());

  describe.each([WEBSOCKET, SPDY, OLD])('$name', (client) => {
    const { transport } = client;
    const kubectl = (...args) => node.kubectl(client, args);
    const output = async (...args) => {
      const { code, stdout, stderr } = await kubectl(...args);
      expect(code, stderr).toBe(0);
      return stdout;
    };

    test('exec keeps the streams apart, ends stdin, and gives the exit code', async () => {
      const script = 'cat; echo err >&2; exit 7';
      const result = await node.kubectl(client, ['exec', '-i', web, '--', 'sh', '-c', script], {
        input: 'in',
      });
      expect(result).toMatchObject({ code: 7, stdout: 'in' });
      expect(result.stderr).toBe('err\ncommand terminated with exit code 7\n');
      expect(await node.lastEnd('exec')).toMatchObject({
        transport,
        protocol: transport === 'spdy' ? 'v4.channel.k8s.io' : 'v5.channel.k8s.io',
        user: 'caulk-admin',
        pod: { name: web },
        reason: 'completed',
        exitCode: 7,
        bytesIn: 2,
        bytesOut: 6,
      });
      const missing = await kubectl('exec', web, '--', 'no-such-program');
      expect(missing.code).toBe(1);
      expect(missing.stderr).toContain('executable file not found');
    });

    test('exec on a terminal has its size, and follows a resize', async () => {
      await using scope = testScope();
      const waitFor = (size) =>
        `until [ "$(stty size)" = "${size}" ]; do sleep 0.05; done 2>/dev/null`;
      const remote = `${waitFor('31 91')}; echo first; ${waitFor('41 101')}; exit 5`;
      const local = `tty; stty rows 31 cols 91; exec ${program(client.binary)} exec -it ${web} -- sh -c '${remote}'`;
      const terminal = spawnOwned(scope, 'script', ['-qec', local, '/dev/null'], {
        env: node.envOf(client),
      });
      await terminal.waitForOutput('first');
      const device = /\/dev\/pts\/\d+/.exec(terminal.stdout())[0];
      await spawnOwned(scope, 'stty', ['-F', device, 'rows', '41', 'cols', '101']).exited;
      expect((await terminal.exited).code).toBe(5);
      expect(await node.lastEnd('exec')).toMatchObject({ transport, exitCode: 5 });
    });

    test('attach talks to the container, and leaves it running', async () => {
      await using scope = testScope();
      const attached = node.spawn(scope, client, ['attach', '-i', '-n', 'tools', shell]);
      attached.child.stdin.write('hello\n');
      await attached.waitForOutput('got hello');
      attached.child.stdin.end();
      expect((await attached.exited).code).toBe(0);
      expect(await node.lastEnd('attach')).toMatchObject({ transport, reason: 'completed' });
      expect((await node.podNamed(shell)).status.containerStatuses[0].restartCount).toBe(0);
    });

    test('cp copies a tree in and out', async () => {
      await using scope = testScope();
      const directory = tempDir(scope);
      const content = randomBytes(3_000_000);
      mkdirSync(join(directory, 'in'));
      writeFileSync(join(directory, 'in/blob'), content);
      const remote = `${web}:/tmp/${randomBytes(4).toString('hex')}`;
      await output('cp', join(directory, 'in'), remote);
      await output('cp', remote, join(directory, 'out'));
      expect(readFileSync(join(directory, 'out/blob')).equals(content)).toBe(true);
      expect(await node.lastEnd('exec')).toMatchObject({ transport, exitCode: 0 });
    });

    test('port-forward outlives a connection that is refused', async () => {
      await using scope = testScope();
      const { kubectl, local } = await node.forward(scope, client, web, 7000, 7999);
      const lasting = dial(scope, local[0]);
      expect(await echo(lasting, 'before')).toBe('before');
      await once(dial(scope, local[1]).resume(), 'close');
      expect(await echo(lasting, 'after')).toBe('after');
      expect(await echo(dial(scope, local[0]), 'new')).toBe('new');
      expect(node.agent.logs()).toContain('connection refused');
      await kubectl.stop('SIGINT');
      expect(await node.lastEnd('port-forward')).toMatchObject({
        transport,
        bytesIn: 14,
        bytesOut: 14,
      });
    });

    test('logs takes every option', async () => {
      await using scope = testScope();
      expect(await output('logs', web)).toBe('one\ntwo\nthree\n');
      expect(
        await output('logs', '-l', 'app=web', '--tail=2', '--limit-bytes=6', '--since=1h'),
      ).toBe('two\nth');
      expect(await output('logs', web, '--timestamps', '--tail=1')).toMatch(
        /^[\d-]+T[\d:]+\.\d{9}\S+ three\n$/,
      );
      expect(await output('logs', web, '--since-time=2100-01-01T00:00:00Z')).toBe('');
      expect(await output('logs', crashed, '--previous')).toBe('last words\n');
      expect((await kubectl('logs', web, '--previous')).stderr).toContain(
        'previous terminated container "main"',
      );

      const follower = node.spawn(scope, client, ['logs', '-f', '--tail=0', '-n', 'tools', shell]);
      await expect.poll(node.open, SLOW).toHaveLength(1);
      await output('exec', '-n', 'tools', shell, '--', 'sh', '-c', 'echo news >/proc/1/fd/2');
      await expect.poll(follower.stdout).toBe('news\n');
    });

    // The transport plays no part in these.
    if (client === SPDY) return;

    test('get and describe show the pods', async () => {
      expect(await output('get', 'pods', '-A')).toMatch(
        /^NAMESPACE +NAME +READY +STATUS +RESTARTS +AGE\ndefault +crashed-.*\ndefault +web-\S+ +1\/1 +Running +0 +\w+\ntools +shell-.*\n$/,
      );
      const { podIP } = (await node.podNamed(web)).status;
      const wide = await output('get', 'po', '-l', 'app in (web,db)', '-o', 'wide', '--no-headers');
      expect(wide).toMatch(new RegExp(`^${web} .* ${podIP} +${NODE_NAME}\n$`));
      expect(await output('describe', 'pod', web)).toMatch(/Labels: +app=web[^]*Status: +Running/);
      expect((await kubectl('get', 'pod', 'nope', '-n', 'other')).stderr).toContain(
        'pods "nope" not found',
      );
    });

    test('get -w sees a pod come and go', async () => {
      await using scope = testScope();
      const watcher = node.spawn(scope, client, ['get', 'pods', '-w', '--output-watch-events']);
      await watcher.waitForOutput(web);
      const pod = await node.addPod('brief', container('exec sleep 999'));
      await watcher.waitForOutput(new RegExp(`${pod} +1/1 +Running`));
      node.agent.removeManifest('brief');
      await watcher.waitForOutput(new RegExp(`DELETED +${pod}`));
      expect(watcher.stdout().match(/ADDED +(web|brief)/g)).toHaveLength(2);
    });

    test('a write is pointed to the manifest directory', async () => {
      const manifest = {
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { name: 'new' },
        spec: { containers: [container('true')] },
      };
      const applied = await node.kubectl(client, ['apply', '-f', '-'], {
        input: JSON.stringify(manifest),
      });
      for (const { code, stderr } of [applied, await kubectl('delete', 'pod', web)]) {
        expect(code).toBe(1);
        expect(stderr).toContain(`remove a manifest in ${node.agent.manifestDir}`);
      }
    });
  });

  describe('@kubernetes/client-node', () => {
    let k8s, config;
    beforeAll(async () => {
      k8s = await import('@kubernetes/client-node');
      config = new k8s.KubeConfig();
      config.loadFromFile(node.kubeconfig);
    });
    const exec = async (command, stdout, stdin = null, tty = false) => {
      let status;
      const socket = await new k8s.Exec(config).exec(
        'default',
        web,
        'main',
        command,
        stdout,
        new PassThrough(),
        stdin,
        tty,
        (last) => (status = last),
      );
      await once(socket, 'close');
      return status;
    };

    test('lists, reads and watches pods, and reads logs', async () => {
      const api = config.makeApiClient(k8s.CoreV1Api);
      const { items } = await api.listPodForAllNamespaces({ labelSelector: 'app=web' });
      expect(items.map(({ metadata }) => metadata.name)).toEqual([web]);
      const named = { namespace: 'default', name: web };
      expect((await api.readNamespacedPod(named)).status.phase).toBe('Running');
      expect(await api.readNamespacedPodLog({ ...named, tailLines: 1 })).toBe('three\n');
      const log = new PassThrough();
      await new k8s.Log(config).log('default', web, 'main', log, { pretty: false, limitBytes: 4 });
      expect(await text(log)).toBe('one\n');

      const seen = [];
      const onEvent = (type, pod) => seen.push(`${type} ${pod.metadata.name}`);
      await new Promise((done) =>
        new k8s.Watch(config).watch(
          '/api/v1/namespaces/tools/pods',
          { timeoutSeconds: 1 },
          onEvent,
          done,
        ),
      );
      expect(seen).toEqual([`ADDED ${shell}`]);
    });

    test('execs, with input, an exit code and a terminal', async () => {
      const stdout = new PassThrough();
      const status = await exec(['sh', '-c', 'cat; exit 7'], stdout, new PassThrough().end('in'));
      expect(status.details.causes).toEqual([{ reason: 'ExitCode', message: '7' }]);
      expect(String(stdout.read())).toBe('in');
      expect(await node.lastEnd('exec')).toMatchObject({ protocol: 'v5.channel.k8s.io' });

      const screen = Object.assign(new PassThrough(), { rows: 31, columns: 91 });
      const script = 'until [ "$(stty size)" = "31 91" ]; do sleep 0.05; done';
      expect(await exec(['sh', '-c', script], screen.resume(), null, true)).toMatchObject({
        status: 'Success',
      });
    });

    test('attaches', async () => {
      const [stdin, stdout] = [new PassThrough(), new PassThrough()];
      const socket = await new k8s.Attach(config).attach(
        'tools',
        shell,
        'main',
        stdout,
        null,
        stdin,
        false,
      );
      stdin.write('node\n');
      expect(String((await once(stdout, 'data'))[0])).toBe('got node\n');
      socket.close();
      expect(await node.lastEnd('attach')).toMatchObject({ reason: 'client-closed' });
    });

    test('copies in and out', async () => {
      await using scope = testScope();
      const [from, to] = [tempDir(scope), tempDir(scope)];
      const content = randomBytes(1_000_000);
      writeFileSync(join(from, 'blob'), content);
      const cp = new k8s.Cp(config);
      // Both calls resolve before their copy has ended.
      const copied = async (copy) => {
        const before = node.ended.length;
        await copy();
        await expect.poll(() => node.ended.slice(before), SLOW).toMatchObject([{ exitCode: 0 }]);
      };
      await copied(() => cp.cpToPod('default', web, 'main', from, '/tmp'));
      // This release asks tar for gzip and then unpacks plain tar, so it fails on any server.
      const gunzipping = new k8s.Exec(config);
      const plainExec = gunzipping.exec.bind(gunzipping);
      gunzipping.exec = (namespace, pod, name, command, stdout, ...rest) => {
        const gunzip = createGunzip();
        gunzip.pipe(stdout);
        return plainExec(namespace, pod, name, command, gunzip, ...rest);
      };
      await copied(() =>
        new k8s.Cp(config, gunzipping).cpFromPod('default', web, 'main', 'blob', to, '/tmp'),
      );
      await expect.poll(() => readFileSync(join(to, 'blob')).equals(content)).toBe(true);
    });

    test('forwards a port', async () => {
      const [input, output] = [new PassThrough(), new PassThrough()];
      const socket = await new k8s.PortForward(config).portForward(
        'default',
        web,
        [7000],
        output,
        null,
        input,
      );
      const content = randomBytes(500_000);
      let received = 0;
      const all = buffer(output.pipe(new PassThrough()));
      output.on('data', ({ length }) => (received += length));
      input.write(content);
      await expect.poll(() => received).toBe(content.length);
      output.end();
      expect((await all).equals(content)).toBe(true);
      socket.close();
      expect(await node.lastEnd('port-forward')).toMatchObject({ protocol: 'v4.channel.k8s.io' });
    });
  });
});
