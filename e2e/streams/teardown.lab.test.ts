import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { openDescriptors } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describeWith, NODE_NAME, program, runOk, tempDir } from '@caulk/tools/lab';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { WebSocket } from 'ws';
import { container, dial, echo, OLD, SERVERS, SLOW, SPDY, startNode, WEBSOCKET } from './node.js';

const CLIENTS = [WEBSOCKET, SPDY, OLD];
const NEEDS = ['containerd', 'nats-server', 'kubectl', 'kubectl-1.20'];

function logOf(pod) {
  const directory = readdirSync('/var/log/pods').find((name) => name.includes(pod));
  return `/var/log/pods/${directory}/main/0.log`;
}

/** One exec from each client, all running. */
async function startExecs(scope, node, pod) {
  const args = ['exec', pod, '--', 'sh', '-c', 'echo started; exec sleep 777'];
  const execs = CLIENTS.map((client) => node.spawn(scope, client, args));
  await Promise.all(execs.map((exec) => exec.waitForOutput('started')));
  return execs;
}

async function expectFailures(clients, message = '') {
  for (const client of clients) {
    expect((await client.exited).code, client.output()).toBe(1);
    expect(client.stderr()).toContain(message);
  }
}

describeWith(NEEDS, 'streams on a real node', () => {
  let suite, node, web;
  beforeAll(async () => {
    suite = testScope('teardown');
    const kubeletConfig = {
      apiVersion: 'kubelet.config.k8s.io/v1beta1',
      kind: 'KubeletConfiguration',
      containerLogMaxSize: '64Ki',
      containerLogMonitorInterval: '3s',
    };
    node = await startNode(suite, {
      kubeletConfig,
      args: ['--max-streams=20', '--reap-abandoned-execs'],
    });
    web = await node.addPod('web', container(`echo up; ${SERVERS}`));
  }, 180_000);
  afterAll(() => suite.close());

  const followLog = async (scope, pod) => {
    const following = get(`${node.server}/containerLogs/default/${pod}/main?follow=true`, {
      ...node.tls,
      agent: false,
    });
    scope.defer(() => following.on('error', () => undefined).destroy());
    return (await once(following, 'response'))[0].on('error', () => undefined);
  };

  test("the kubelet's own routes", async () => {
    expect(await node.http('/healthz')).toMatchObject({ status: 200, body: 'ok' });
    for (const path of ['/pods', '/runningpods/']) {
      const { items } = JSON.parse((await node.http(path)).body);
      expect(items).toMatchObject([
        { metadata: { name: web }, spec: { containers: [{ name: 'main' }] } },
      ]);
    }
    expect((await node.http(`/containerLogs/default/${web}/main?tail=1`)).body).toBe('up\n');
    const run = `/run/default/${web}/main`;
    expect(await node.http(run, { method: 'POST', body: 'cmd=echo a b' })).toMatchObject({
      status: 200,
      body: 'a b\n',
    });
    expect(await node.http(`${run}?cmd=false`, { method: 'POST' })).toMatchObject({ status: 500 });

    const { uid } = (await node.podNamed(web)).metadata;
    const open = (path, protocol) => new WebSocket(node.server + path, protocol, node.tls);
    const exec = open(
      `/exec/default/${web}/${uid}/main?command=echo&command=hi&output=1`,
      'v4.base64.channel.k8s.io',
    );
    const messages = [];
    await once(
      exec.on('message', (message) => messages.push(String(message))),
      'close',
    );
    expect(messages).toEqual([
      '1',
      `1${btoa('hi\n')}`,
      `3${btoa('{"metadata":{},"status":"Success"}')}`,
    ]);

    const forward = open(`/portForward/default/${web}?port=7000`, 'v4.channel.k8s.io');
    forward
      .on('message', (message) => messages.push(String(message)))
      .on('open', () => forward.send(Buffer.from('\0ping')));
    await expect.poll(() => messages).toContain('\0ping');
    forward.close();
    await node.lastEnd('port-forward');
  });

  test('`caulk kubeconfig --link` works too, and holds no key', async () => {
    await using scope = testScope();
    const HOME = tempDir(scope);
    const { stdout } = await node.agent.caulk('kubeconfig', '--link');
    expect(stdout).not.toContain('-data');
    writeFileSync(`${HOME}/config`, stdout);
    const env = { HOME, KUBECONFIG: `${HOME}/config` };
    expect(await runOk(scope, program('kubectl'), ['get', 'pods'], { env })).toContain(web);
  });

  test('`caulk streams` lists a stream and closes it, and its events hold no content', async () => {
    await using scope = testScope();
    const exec = node.spawn(scope, WEBSOCKET, [
      'exec',
      web,
      '--',
      'sh',
      '-c',
      'echo s3cret; sleep 555',
    ]);
    await exec.waitForOutput('s3cret');
    const { stdout } = await node.agent.caulk('streams');
    const [, id] = new RegExp(
      `^(\\w+) +exec +default/${web} +main +caulk-admin +websocket +0 +7 `,
      'm',
    ).exec(stdout);
    expect((await node.agent.caulk('streams', '--close', id)).code).toBe(0);
    await expectFailures([exec], 'administrator closed the stream');
    expect(await node.processes(web)).not.toContain('sleep 555');
    expect((await node.agent.caulk('streams', '--close', id)).stderr).toContain(
      `no stream ${id} is open`,
    );

    const events = (await node.bus.history()).filter(({ payload }) => payload.id === id);
    expect(events).toMatchObject([
      { name: 'stream-started', payload: { user: 'caulk-admin', pod: { name: web } } },
      { name: 'stream-ended', payload: { reason: 'closed', bytesOut: 7, abandoned: 'reaped' } },
    ]);
    expect(JSON.stringify(events) + node.agent.logs()).not.toContain('s3cret');
  });

  test('followers share one watch, are limited, and free their files when they go', async () => {
    await using scope = testScope();
    const { pid } = node.agent;
    const descriptors = (part) =>
      [...openDescriptors(pid)].filter(([, target]) => target.includes(part));
    const watches = () =>
      descriptors('inotify').flatMap(
        ([fd]) => readFileSync(`/proc/${pid}/fdinfo/${fd}`, 'utf8').match(/^inotify/gm) ?? [],
      ).length;
    const before = { instances: descriptors('inotify').length, watches: watches() };
    const followers = await Promise.all(Array.from({ length: 20 }, () => followLog(scope, web)));
    expect(descriptors('0.log')).toHaveLength(20);
    expect(descriptors('inotify')).toHaveLength(before.instances);
    expect(watches()).toBeLessThanOrEqual(before.watches + 1);
    const refused = await followLog(scope, web);
    expect([refused.statusCode, await text(refused)]).toEqual([
      429,
      expect.stringContaining('--max-streams'),
    ]);

    for (const follower of followers) follower.destroy();
    expect(await node.lastEnd('logs')).toMatchObject({ reason: 'client-gone' });
    await expect.poll(() => [descriptors('0.log'), watches()]).toEqual([[], before.watches]);
  });

  test('a follower gets every line across rotations, and ends with the container', async () => {
    await using scope = testScope();
    const script =
      'until [ -e /tmp/go ]; do sleep 0.1; done; i=0; until [ -e /tmp/stop ]; do seq $((i+1)) $((i+=200)); sleep 0.05; done; echo last $i';
    const pod = await node.addPod('chatty', container(script), {
      spec: { restartPolicy: 'Never' },
    });
    const follower = node.spawn(scope, WEBSOCKET, ['logs', '-f', pod]);
    await expect.poll(node.open, SLOW).toHaveLength(1);
    const touch = (file) =>
      node.http(`/run/default/${pod}/main?cmd=touch+${file}`, { method: 'POST' });
    await touch('/tmp/go');
    await expect.poll(() => readdirSync(dirname(logOf(pod))).length, SLOW).toBeGreaterThan(2);
    await touch('/tmp/stop');
    expect((await follower.exited).code).toBe(0);
    const lines = follower.stdout().trimEnd().split('\n');
    expect(lines.pop()).toBe(`last ${lines.length}`);
    expect(lines.findIndex((line, index) => line !== String(index + 1))).toBe(-1);

    rmSync(logOf(pod));
    const missing = await node.http(`/containerLogs/default/${pod}/main`);
    expect(missing, 'a log error is never a 200').toMatchObject({
      status: 500,
      body: expect.stringContaining('is missing'),
    });
  });

  test('a log read that fails midway makes kubectl exit 1', async () => {
    await using scope = testScope();
    const follower = node.spawn(scope, WEBSOCKET, ['logs', '-f', web]);
    await follower.waitForOutput('up');
    const path = logOf(web);
    renameSync(path, `${path}.aside`);
    mkdirSync(path);
    await expectFailures([follower]);
    expect(await node.lastEnd('logs')).toMatchObject({ reason: 'failed' });
    rmSync(path, { recursive: true });
    renameSync(`${path}.aside`, path);
  });

  test("a pod's streams end when it does", async () => {
    await using scope = testScope();
    const pod = await node.addPod('doomed', container(SERVERS));
    const execs = await startExecs(scope, node, pod);
    const forward = await node.forward(scope, WEBSOCKET, pod, 7000);
    const others = [
      ['logs', '-f', pod],
      ['attach', pod],
    ].map((args) => node.spawn(scope, SPDY, args));
    await expect.poll(node.open, SLOW).toHaveLength(6);
    node.agent.removeManifest('doomed');
    for (const exec of execs) expect((await exec.exited).code).toBeGreaterThan(0);
    await expectFailures([forward.kubectl], 'lost connection to pod');
    await Promise.all(others.map(({ exited }) => exited));
    expect(await node.lastEnd('port-forward')).toMatchObject({
      reason: 'pod-gone',
      pod: { name: `doomed-${NODE_NAME}` },
    });
    expect(await node.agent.caulk('leaks')).toMatchObject({ code: 0 });
  });

  test('a /run that is closed says so in its event', async () => {
    const running = node.http(`/run/default/${web}/main?cmd=sleep+30`, { method: 'POST' });
    const { id } = await vi.waitUntil(async () => (await node.open())[0], SLOW);
    expect(await node.agent.caulk('streams', '--close', id)).toMatchObject({ code: 0 });
    expect((await running).status).not.toBe(200);
    await expect.poll(() => node.lastEnd('run')).toMatchObject({ id, reason: 'closed' });
  });

  test('a shutdown fails each exec, and reaps its process', async () => {
    await using scope = testScope();
    const execs = await startExecs(scope, node, web);
    expect((await node.agent.stop()).code).toBe(0);
    await expectFailures(execs, 'shutting down');
    await node.agent.start();
    expect(await vi.waitFor(() => node.processes(web), SLOW)).not.toContain('sleep 777');
  });

  test('an exec that is cut by the death of the agent does not exit 0', async () => {
    await using scope = testScope();
    const execs = await startExecs(scope, node, web);
    await node.agent.kill();
    await expectFailures(execs);
    await node.agent.start();
  });

  test('when the runtime dies an exec fails, while a log follower and a port-forward live on', async () => {
    await using scope = testScope();
    await expect.poll(() => node.processes(web), SLOW).toContain('sleep 99999');
    const execs = await startExecs(scope, node, web);
    const { local } = await node.forward(scope, WEBSOCKET, web, 7000);
    const follower = node.spawn(scope, WEBSOCKET, ['logs', '-f', web]);
    await follower.waitForOutput('up');
    await node.containerd.kill();
    await expectFailures(execs, 'runtime closed the stream');
    await node.containerd.start();
    await expect.poll(() => node.processes(web), SLOW).toContain('sleep 99999');
    await node.kubectl(WEBSOCKET, ['exec', web, '--', 'sh', '-c', 'echo back >/proc/1/fd/1']);
    await follower.waitForOutput('back');
    expect(await echo(dial(scope, local[0]), 'again')).toBe('again');
  });
});

describeWith(NEEDS, 'time limits', () => {
  test('end an idle exec, but not a log follower', { timeout: 180_000 }, async () => {
    await using scope = testScope();
    const node = await startNode(scope, { args: ['--streaming-connection-idle-timeout=3s'] });
    const quiet = await node.addPod('quiet', container('echo up; exec sleep 999'));
    const follower = node.spawn(scope, WEBSOCKET, ['logs', '-f', quiet]);
    await follower.waitForOutput('up');
    const idle = node.spawn(scope, WEBSOCKET, ['exec', '-i', quiet, '--', 'cat']);

    await expectFailures([idle], 'carried no data for 3 s');
    const { abandoned } = await vi.waitUntil(
      () => node.ended.find(({ kind }) => kind === 'exec'),
      SLOW,
    );
    expect(await node.metric(`caulk_abandoned_execs_total{outcome="${abandoned}"}`)).toBe(1);
    await expect.poll(() => node.processes(quiet), SLOW).not.toContain('cat');
    await node.kubectl(WEBSOCKET, ['exec', quiet, '--', 'sh', '-c', 'echo still >/proc/1/fd/1']);
    await follower.waitForOutput('still');
  });

  test('end a stalled attach, and its container goes on', { timeout: 180_000 }, async () => {
    await using scope = testScope();
    const node = await startNode(scope, { args: ['--stream-stall-timeout=2s'] });
    const flood =
      'echo up; until [ -e /tmp/go ]; do sleep 0.1; done; head -c 30000000 /dev/zero; touch /tmp/done; exec sleep 999';
    const loud = await node.addPod('loud', container(flood));
    const run = (cmd) => node.http(`/run/default/${loud}/main?cmd=${cmd}`, { method: 'POST' });
    const attach = new WebSocket(`${node.server}/attach/default/${loud}/main?output=1`, node.tls);
    scope.defer(() => attach.terminate());
    await once(attach, 'open');
    attach.pause();
    await run('touch+/tmp/go');

    await expect.poll(async () => (await run('ls+/tmp/done')).status, SLOW).toBe(200);
    await expect
      .poll(() => node.ended.find(({ kind }) => kind === 'attach')?.reason)
      .toMatch(/^client-(stalled|silent)$/);
  });
});
