import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { streamEnded, streamsSnapshot } from '@caulk/contracts';
import { openDescriptors, ownSocket } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { program, rounds, run, spawnOwned, tcpSockets } from '@caulk/tools/lab';
import { beforeAll, expect, test, vi } from 'vitest';
import { censusOf, container, eventually, isReady } from '../cluster/support.js';
import { IN_A_HOOK } from './lab.js';

const MIRROR = 'talker-node';
const TALK = 'echo hello; nc -ll -p 7000 -e cat & while read line; do echo "heard $line"; done';
const TRANSPORTS = {
  WebSocket: {},
  SPDY: { KUBECTL_REMOTE_COMMAND_WEBSOCKETS: 'false', KUBECTL_PORT_FORWARD_WEBSOCKETS: 'false' },
};
const AT_ONCE = 5;

/** The kernel's word on how many TCP sockets a process has. */
function tcpSocketsOf(pid) {
  const own = new Set(openDescriptors(pid).values());
  return tcpSockets().filter(({ inode }) => own.has(`socket:[${inode}]`)).length;
}

export function streamTests(lab) {
  const envOf = (transport) => ({
    KUBECONFIG: lab.plane.adminKubeconfig,
    HOME: lab.home,
    ...transport,
  });
  const spawn = (scope, transport, ...args) =>
    spawnOwned(scope, program('kubectl'), args, { env: envOf(transport) });
  const openStreams = async () => (await lab.bus.fetch(streamsSnapshot)).streams;
  const fromNode = async (path) => {
    await using scope = testScope();
    return await text(await lab.plane.api.stream(scope, `/api/v1/nodes/${lab.name}/proxy${path}`));
  };

  /** Each resolves to its kubectl once bytes have come from the pod. */
  const clients = {
    async exec(scope, transport) {
      const kubectl = spawn(
        scope,
        transport,
        'exec',
        MIRROR,
        '--',
        'sh',
        '-c',
        'echo $$ >> /tmp/abandoned; echo up; exec sleep 999',
      );
      await kubectl.waitForOutput('up\n');
      return kubectl;
    },
    async execWithInput(scope, transport) {
      const kubectl = spawn(scope, transport, 'exec', '-i', MIRROR, '--', 'cat');
      kubectl.child.stdin.write('echoed\n');
      await kubectl.waitForOutput('echoed\n');
      return kubectl;
    },
    async attach(scope, transport) {
      const kubectl = spawn(scope, transport, 'attach', '-i', MIRROR);
      kubectl.child.stdin.write(`${kubectl.pid}\n`);
      await kubectl.waitForOutput(`heard ${kubectl.pid}\n`);
      return kubectl;
    },
    async portForward(scope, transport) {
      const kubectl = spawn(
        scope,
        transport,
        'port-forward',
        '--address=127.0.0.1',
        MIRROR,
        ':7000',
      );
      await kubectl.waitForOutput('-> 7000\n');
      const port = Number(/127.0.0.1:(\d+)/.exec(kubectl.stdout())[1]);
      const socket = ownSocket(scope, connect({ host: '127.0.0.1', port }));
      socket.write('ping');
      expect(String(await scope.wait(once(socket, 'data'), 60_000))).toBe('ping');
      return kubectl;
    },
    async logs(scope, transport) {
      const kubectl = spawn(scope, transport, 'logs', '-f', MIRROR);
      await kubectl.waitForOutput('hello\n');
      return kubectl;
    },
  };

  beforeAll(async () => {
    const resources = { limits: { memory: '256Mi' } };
    lab.agent.writeManifest('talker', {
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name: 'talker' },
      spec: {
        terminationGracePeriodSeconds: 0,
        containers: [container(TALK, { stdin: true, resources })],
      },
    });
    await vi.waitUntil(async () => isReady(await lab.getPod(MIRROR)), IN_A_HOOK);
  });

  test.each(Object.keys(TRANSPORTS))(
    'exec over %s carries all three streams and the code',
    async (name) => {
      await using scope = testScope();
      const args = ['exec', '-i', MIRROR, '--', 'sh', '-c', 'wc -c; echo oops >&2; exit 7'];
      const options = { env: envOf(TRANSPORTS[name]), input: Buffer.alloc(1_000_000) };
      expect(await run(scope, program('kubectl'), args, options)).toMatchObject({
        code: 7,
        stdout: '1000000\n',
        stderr: expect.stringContaining('oops'),
      });
    },
  );

  test('/metrics/resource and /stats/summary show what a container uses', async () => {
    const usage = async () => {
      const page = await fromNode('/metrics/resource');
      const labels = `{container="main",namespace="default",pod="${MIRROR}"}`;
      const [, seconds, time] =
        page
          .split('\n')
          .find((line) => line.startsWith(`container_cpu_usage_seconds_total${labels} `))
          ?.split(' ') ?? [];
      return { page, seconds: Number(seconds), time: Number(time) };
    };
    await eventually(async () => (await usage()).seconds).toBeGreaterThan(0);
    const before = await usage();
    expect(Math.abs(before.time - Date.now())).toBeLessThan(60_000);
    expect(before.page).toMatch(/^node_memory_working_set_bytes [1-9]\d+ \d+$/m);
    expect(before.page).toMatch(/^resource_scrape_error 0$/m);

    // The shell is killed after one second of CPU time, however busy the machine is.
    const burn =
      'head -c 30000000 /dev/zero > /dev/shm/kept; sh -c "ulimit -t 1; while :; do :; done"';
    await lab.sh(await lab.getPod(MIRROR), burn);
    await eventually(async () => (await usage()).seconds - before.seconds).toBeGreaterThan(0.8);
    expect((await usage()).seconds - before.seconds).toBeLessThan(5);

    const { node, pods } = JSON.parse(await fromNode('/stats/summary'));
    expect(node).toMatchObject({ nodeName: lab.name, cpu: { usageNanoCores: expect.any(Number) } });
    expect(node.fs.capacityBytes).toBeGreaterThan(node.fs.availableBytes);
    const { containers, memory, network } = pods.find(({ podRef }) => podRef.name === MIRROR);
    expect(containers.map(({ name }) => name)).toEqual(['main']);
    expect(memory.workingSetBytes).toBeGreaterThan(30_000_000);
    expect(memory.workingSetBytes + memory.availableBytes).toBe(256 * 1024 * 1024);
    expect(network).toMatchObject({ name: 'eth0', txBytes: expect.any(Number) });
  });

  test(
    `${rounds(200, 10)} kubectl clients, killed while streaming, leave no stream`,
    { timeout: 900_000 },
    async () => {
      await using scope = testScope();
      const sockets = () =>
        [...openDescriptors(lab.agent.pid).values()].filter((target) =>
          target.startsWith('socket:'),
        );
      const held = async () => {
        // The API server keeps idle connections, and the caches and the sampler keep timers.
        const {
          socket,
          timer,
          'bus-request': asking,
          ...rest
        } = await censusOf(lab.bus, 'stream-proxy');
        return rest;
      };
      const kinds = Object.values(TRANSPORTS).flatMap((transport) =>
        Object.values(clients).map((start) => (owner) => start(owner, transport)),
      );
      await eventually(openStreams).toEqual([]);
      const atRuntime = () => tcpSocketsOf(lab.containerd.pid);
      const before = { sockets: sockets().length, atRuntime: atRuntime(), held: await held() };
      const ended = [];
      lab.bus.subscribe(scope, streamEnded, (event) => ended.push(event));

      const killBatch = async (first) => {
        await using batch = scope.child('batch');
        const starts = Array.from(
          { length: AT_ONCE },
          (_, index) => kinds[(first + index) % kinds.length],
        );
        const running = await Promise.all(starts.map((start) => start(batch)));
        expect((await openStreams()).length).toBeGreaterThanOrEqual(AT_ONCE);
        expect(atRuntime()).toBeGreaterThan(1);
        for (const exit of await Promise.all(running.map((kubectl) => kubectl.kill()))) {
          expect(exit.signal).toBe('SIGKILL');
        }
      };
      for (let first = 0; first < rounds(200, 10); first += AT_ONCE) await killBatch(first);

      // Well short of the stall timeout, so it is the kill that ends them.
      await eventually(openStreams, 20_000).toEqual([]);
      await eventually(() => ended.length).toBe(rounds(200, 10));
      expect(new Set(ended.map(({ kind }) => kind))).toEqual(
        new Set(['exec', 'attach', 'port-forward', 'logs']),
      );
      expect(new Set(ended.map(({ user }) => user))).toEqual(
        new Set(['kube-apiserver-kubelet-client']),
      );
      await eventually(held, 20_000).toEqual(before.held);
      await eventually(() => sockets().length, 20_000).toBeLessThanOrEqual(before.sockets);
      // containerd keeps its own end of an exec for as long as the process lives.
      await lab.sh(await lab.getPod(MIRROR), 'kill $(cat /tmp/abandoned)');
      await eventually(atRuntime, 20_000).toBeLessThanOrEqual(before.atRuntime);
      expect(await lab.agent.caulk('leaks')).toMatchObject({ code: 0 });
    },
  );
}
