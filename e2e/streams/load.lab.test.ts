import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { healthOf, inspectionOf } from '@caulk/contracts';
import { countByKind, openDescriptors } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describeWith, rounds } from '@caulk/tools/lab';
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { container, dial, OLD, SERVERS, SLOW, SPDY, startNode, WEBSOCKET } from './node.js';

const MIB = 1024 * 1024;
const LONG = { timeout: 1_800_000 };
const AT_ONCE = 8;

describeWith(['containerd', 'nats-server', 'kubectl', 'kubectl-1.20'], 'under load', () => {
  let suite, node, web, proxyPid;
  beforeAll(async () => {
    suite = testScope('load');
    // Split, so that the proxy's memory and descriptors are its own.
    node = await startNode(suite, { split: true, env: { CAULK_REAP_ABANDONED_EXECS: 'true' } });
    const chatter = `(while usleep 200000; do echo tick; done) & ${SERVERS}`;
    web = await node.addPod('web', container(chatter, { stdin: true }));
    proxyPid = (await node.bus.request(healthOf('stream-proxy'), null)).pid;
    // What Node loads or opens once, on first use, is not growth: `ws`, and its inotify instance.
    await node.kubectl(WEBSOCKET, ['logs', '-f', '--limit-bytes=1', web]);
    await node.kubectl(WEBSOCKET, ['exec', web, '--', 'true']);
  }, 180_000);
  afterAll(() => suite.close());

  const residentBytes = () =>
    1024 * /VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${proxyPid}/status`, 'utf8'))[1];

  test(
    'readers that stall for 10 s get the last byte, and the proxy grows by less than 16 MB',
    LONG,
    async ({ annotate }) => {
      await using scope = testScope();
      const before = residentBytes();
      let peak = before;
      // One that has more to come, and one whose command ends while it is not reading.
      const readers = [WEBSOCKET, SPDY].flatMap((client) =>
        [200_000_000, 3_000_000].map((size) => {
          const kubectl = node.spawn(scope, client, [
            'exec',
            web,
            '--',
            'sh',
            '-c',
            `head -c ${size} /dev/zero; printf .`,
          ]);
          const reader = { kubectl, size, received: 0, last: 0 };
          kubectl.child.stdout
            .removeAllListeners('data')
            .pause()
            .on('data', (chunk) => {
              reader.received += chunk.length;
              reader.last = chunk.at(-1);
            });
          return reader;
        }),
      );
      await expect
        .poll(async () => (await node.open()).filter(({ bytesOut }) => bytesOut > 0), SLOW)
        .toHaveLength(4);
      const stopSampling = scope.every(50, () => (peak = Math.max(peak, residentBytes())));
      await scope.sleep(10_000);
      stopSampling();
      for (const { kubectl } of readers) kubectl.child.stdout.resume();
      for (const reader of readers) {
        expect((await reader.kubectl.exited).code, reader.kubectl.stderr()).toBe(0);
        expect(reader).toMatchObject({ received: reader.size + 1, last: '.'.charCodeAt(0) });
      }
      await annotate(
        `four stalled readers: the proxy grew by ${((peak - before) / 1e6).toFixed(1)} MB`,
      );
      expect(peak - before).toBeLessThan(16e6);
    },
  );

  /** Sends blocks that all differ through an echo, and compares the hashes. */
  async function expectEcho(input, output) {
    const blocks = rounds(1024, 32);
    const [sent, received] = [createHash('sha256'), createHash('sha256')];
    let left = blocks * MIB;
    const arrived = new Promise((resolve) => {
      output.on('close', resolve).on('data', (chunk) => {
        received.update(chunk);
        if ((left -= chunk.length) <= 0) resolve();
      });
    });
    const noise = randomBytes(MIB + blocks);
    for (let index = 0; index < blocks; index++) {
      const block = noise.subarray(index, index + MIB);
      sent.update(block);
      if (!input.write(block)) await once(input, 'drain');
    }
    await arrived;
    expect([left, received.digest('hex')]).toEqual([0, sent.digest('hex')]);
  }

  test.each([WEBSOCKET, SPDY])(
    'exec carries 1 GiB each way with the same hash: $name',
    LONG,
    async (client) => {
      await using scope = testScope();
      const kubectl = node.spawn(scope, client, ['exec', '-i', web, '--', 'cat']);
      await expectEcho(kubectl.child.stdin, kubectl.child.stdout.removeAllListeners('data'));
      kubectl.child.stdin.end();
      expect((await kubectl.exited).code).toBe(0);
      const bytes = rounds(1024, 32) * MIB;
      expect(await node.lastEnd('exec')).toMatchObject({
        transport: client.transport,
        bytesIn: bytes,
        bytesOut: bytes,
      });
    },
  );

  test('port-forward carries 1 GiB each way with the same hash', LONG, async () => {
    await using scope = testScope();
    const socket = dial(scope, (await node.forward(scope, WEBSOCKET, web, 7000)).local[0]);
    await expectEcho(socket, socket);
  });

  const SCRIPTS = [
    'exec sleep 4001',
    'sleep 4002 & sleep 4003; true',
    'trap "" HUP; sleep 4004; true',
    'exec cat',
    'exec cat /dev/zero',
  ];

  /** Starts a real kubectl, and kills it somewhere between its own start and mid-stream. */
  async function startAndKill(owner, pod, { kind, client, script, stdin, moment, delayMs }) {
    await using scope = owner.child('client');
    const input = stdin ? ['-i'] : [];
    const args = {
      exec: ['exec', ...input, pod, '--', 'sh', '-c', `echo started; ${script}`],
      attach: ['attach', ...input, pod],
      logs: ['logs', '-f', '--tail=1', pod],
      'port-forward': ['port-forward', '--address=127.0.0.1', pod, stdin ? ':7000' : ':7001'],
    }[kind];
    const kubectl = node.spawn(scope, client, ['-v=6', ...args]);
    const { stdout } = kubectl.child;
    if (moment === 'setup') {
      // It logs each request, and this is its last before the stream's.
      await kubectl.waitForOutput(new RegExp(`/pods/${pod}"? `));
      await scope.sleep(delayMs / 4);
    } else {
      await scope.wait(once(stdout, 'data'), SLOW.timeout, `${kind} to start`);
      const port = /127.0.0.1:(\d+) ->/.exec(kubectl.stdout())?.[1];
      stdout.pause();
      (port ? dial(scope, Number(port)) : kubectl.child.stdin).write(
        Buffer.alloc(kind === 'attach' ? 1 : 8 * MIB),
      );
      await scope.sleep(delayMs);
    }
    stdout.removeAllListeners('data').resume();
    await kubectl.kill();
  }

  async function churn(scope, pod, count, kinds, scripts) {
    const plan = fc.record({
      kind: fc.constantFrom(...kinds),
      client: fc.constantFrom(WEBSOCKET, SPDY, OLD),
      script: fc.constantFrom(...scripts),
      stdin: fc.boolean(),
      moment: fc.constantFrom('setup', 'streaming', 'streaming'),
      delayMs: fc.nat(200),
    });
    const plans = fc.sample(plan, { seed: 20_261_225, numRuns: count, unbiased: true });
    const worker = async () => {
      while (plans.length > 0) await startAndKill(scope, pod, plans.pop());
    };
    await Promise.all(Array.from({ length: AT_ONCE }, worker));
  }

  async function holdings() {
    const { census, unownedSockets } = await node.bus.request(inspectionOf('stream-proxy'), null);
    const descriptors = [...openDescriptors(proxyPid).values()].map((target) =>
      target.replace(/:\[\d+\]/, ''),
    );
    return {
      census: Object.fromEntries(countByKind(census)),
      unownedSockets,
      descriptors: descriptors.sort(),
    };
  }

  test(
    '1,000 killed clients leave no descriptor, timer, connection or process (the lingering streams fault)',
    LONG,
    async ({ annotate }) => {
      await using scope = testScope();
      await expect.poll(node.open, SLOW).toEqual([]);
      // The pod's own loop forks all the time, and a fork in mid-exec has only a bracketed name.
      const processes = async () =>
        (await node.processes(web)).filter((args) => !/usleep|^\[(sh|busybox)]/.test(args)).sort();
      await expect.poll(processes, SLOW).not.toContain('cat');
      const processesBefore = await processes();
      await scope.sleep(200);
      const before = await holdings();
      const seen = node.ended.length;

      await churn(
        scope,
        web,
        rounds(1_000, 32),
        ['exec', 'attach', 'logs', 'port-forward'],
        SCRIPTS,
      );
      const lastKill = performance.now();
      await expect.poll(holdings, { timeout: 5_000, interval: 100 }).toEqual(before);
      const cleanMs = Math.round(performance.now() - lastKill);
      const tally = {};
      for (const { kind, abandoned } of node.ended.slice(seen)) {
        for (const key of [kind, abandoned].filter(Boolean)) tally[key] = (tally[key] ?? 0) + 1;
      }
      await annotate(`clean ${cleanMs} ms after the last kill: ${JSON.stringify(tally)}`);
      expect(Object.keys(tally)).toEqual(
        expect.arrayContaining(['exec', 'attach', 'logs', 'port-forward', 'reaped', 'ended']),
      );
      await scope.sleep(5_000 - cleanMs);
      expect(await processes()).toEqual(processesBefore);
      expect(await node.agent.caulk('leaks')).toMatchObject({ code: 0 });
    },
  );

  test('reaping hits no probe, not even one with the same command', LONG, async ({ annotate }) => {
    await using scope = testScope();
    // Each probe runs almost all the time, and one that is hit restarts the container.
    const probe = (script) => ({
      exec: { command: ['sh', '-c', `echo started; ${script}`] },
      periodSeconds: 1,
      timeoutSeconds: 60,
      failureThreshold: 1,
    });
    const twin = 'sleep 4; true';
    const fields = { livenessProbe: probe(twin), readinessProbe: probe('sleep 0.8; true') };
    const isReady = (pod) => pod?.status?.containerStatuses?.[0].ready;
    const pod = await node.addPod('probed', container('exec sleep 99999', fields), { isReady });
    const since = new Date();
    const seen = node.ended.length;

    await churn(scope, pod, rounds(250, 12), ['exec'], [twin, twin, 'exec sleep 4001']);
    await expect.poll(node.open, SLOW).toEqual([]);
    const fates = node.ended.slice(seen).map(({ abandoned }) => abandoned);
    const count = (fate) => fates.filter((each) => each === fate).length;
    await annotate(`${count('reaped')} reaped, ${count('unsure')} unsure`);
    expect(Math.min(count('reaped'), count('unsure'))).toBeGreaterThan(0);
    expect(
      await node.metric('caulk_abandoned_execs_total{outcome="unsure"}'),
    ).toBeGreaterThanOrEqual(count('unsure'));
    const troubles = (await node.bus.history({ since })).filter(({ name }) =>
      /unhealthy|exited/.test(name),
    );
    expect(troubles).toEqual([]);
    expect((await node.podNamed(pod)).status.containerStatuses).toMatchObject([
      { restartCount: 0, ready: true },
    ]);
  });
});
