import { readFileSync } from 'node:fs';
import { once } from 'node:events';
import { request } from 'node:https';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { connectBus } from '@caulk/bus';
import { busNamespace, podsSnapshot, streamEnded, streamsSnapshot } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { ownSocket } from '@caulk/scope';
import { busAddressFile } from '@caulk/service';
import {
  BUSYBOX_IMAGE,
  NODE_NAME,
  program,
  run,
  spawnOwned,
  startAgent,
  startContainerd,
  tempDir,
} from '@caulk/tools/lab';
import { expect, vi } from 'vitest';

const SPDY_ONLY = {
  KUBECTL_REMOTE_COMMAND_WEBSOCKETS: 'false',
  KUBECTL_PORT_FORWARD_WEBSOCKETS: 'false',
};

export const WEBSOCKET = {
  name: 'kubectl 1.34 over WebSocket',
  transport: 'websocket',
  binary: 'kubectl',
};
export const SPDY = {
  name: 'kubectl 1.34 over SPDY',
  transport: 'spdy',
  binary: 'kubectl',
  env: SPDY_ONLY,
};
export const OLD = { name: 'kubectl 1.20', transport: 'spdy', binary: 'kubectl-1.20' };
export const SLOW = { timeout: 60_000, interval: 200 };

export function container(script, fields = {}) {
  const command = ['sh', '-c', script];
  return { name: 'main', image: BUSYBOX_IMAGE, imagePullPolicy: 'Never', command, ...fields };
}

/** Echoes on 7000, and sends without end on 7001. */
export const SERVERS = 'nc -ll -p 7000 -e cat & nc -ll -p 7001 -e cat /dev/zero & exec sleep 99999';

/** A real agent on a real containerd, with the means to watch its streams. */
export async function startNode(scope, { runc, ...options } = {}) {
  const containerd = await startContainerd(scope, { runc });
  const agent = await startAgent(scope, { containerd, ...options });
  const { url } = await busAddressFile(realEnv, agent.rootDir).read();
  const bus = await connectBus(scope, { url, name: 'cli', namespace: busNamespace(NODE_NAME) });
  const ended = [];
  bus.subscribe(scope, streamEnded, (event) => ended.push(event));
  const kubeconfig = await agent.kubeconfig();
  const { clusters, users } = JSON.parse(readFileSync(kubeconfig, 'utf8'));
  const tls = {
    ca: atob(clusters[0].cluster['certificate-authority-data']),
    cert: atob(users[0].user['client-certificate-data']),
    key: atob(users[0].user['client-key-data']),
  };
  const { server } = clusters[0].cluster;
  const home = tempDir(scope);
  const envOf = (client) => ({ KUBECONFIG: kubeconfig, HOME: home, ...client.env });
  const podNamed = async (name) =>
    (await bus.fetch(podsSnapshot)).pods.find(({ pod }) => pod.metadata.name === name)?.pod;

  const node = {
    agent,
    bus,
    containerd,
    ended,
    kubeconfig,
    server,
    tls,
    podNamed,
    envOf,
    open: async () => (await bus.fetch(streamsSnapshot)).streams,
    kubectl: (client, args, more = {}) =>
      run(scope, program(client.binary), args, { env: envOf(client), ...more }),
    spawn: (owner, client, args) =>
      spawnOwned(owner, program(client.binary), args, { env: envOf(client) }),

    /** Resolves to the pod's name on the node, once `isReady`. */
    async addPod(name, containers, { metadata = {}, spec = {}, isReady = isRunning } = {}) {
      agent.writeManifest(name, {
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { name, ...metadata },
        spec: { terminationGracePeriodSeconds: 1, containers: [containers].flat(), ...spec },
      });
      const onNode = `${name}-${NODE_NAME}`;
      await vi.waitUntil(async () => isReady(await podNamed(onNode)), SLOW);
      return onNode;
    },

    /** The newest end of a stream of this kind, once none is open. */
    async lastEnd(kind) {
      await expect.poll(node.open, SLOW).toEqual([]);
      return ended.findLast((event) => event.kind === kind);
    },

    async http(path, more = {}) {
      const sent = request(server + path, { ...tls, agent: false, ...more }).end(more.body);
      const [response] = await once(sent, 'response');
      return { status: response.statusCode, headers: response.headers, body: await text(response) };
    },

    async metric(name) {
      const { body } = await node.http('/metrics');
      const line = body.split('\n').find((each) => each.startsWith(`${name} `));
      return Number(line?.split(' ').at(-1) ?? 0);
    },

    /** Resolves to kubectl and its local port for each of the pod's. */
    async forward(owner, client, pod, ...ports) {
      const args = ['port-forward', '--address=127.0.0.1', pod, ...ports.map((port) => `:${port}`)];
      const kubectl = node.spawn(owner, client, args);
      await kubectl.waitForOutput(`-> ${ports.at(-1)}\n`);
      const local = [...kubectl.stdout().matchAll(/127.0.0.1:(\d+)/g)].map(([, port]) =>
        Number(port),
      );
      return { kubectl, local };
    },

    /** The command lines in a pod's main container, as the container itself sees them. */
    async processes(pod) {
      const { status, body } = await node.http(`/run/default/${pod}/main?cmd=ps+-o+stat,args`, {
        method: 'POST',
      });
      expect(status, body).toBe(200);
      const rows = body
        .trim()
        .split('\n')
        .slice(1)
        .filter((row) => !row.startsWith('Z'));
      return rows
        .map((row) => row.replace(/^\S+\s+/, ''))
        .filter((args) => !args.startsWith('ps '));
    },
  };
  return node;
}

function isRunning(pod) {
  return pod?.status?.containerStatuses?.every(({ state }) => state.running);
}

export function dial(scope, port) {
  return ownSocket(scope, connect({ host: '127.0.0.1', port }));
}

/** Sends a word to an echo server, and resolves to what comes back first. */
export async function echo(socket, word) {
  socket.write(word);
  return String((await once(socket, 'data'))[0]);
}
