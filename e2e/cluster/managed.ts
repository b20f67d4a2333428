import { once } from 'node:events';
import { readdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect as connectTcp } from 'node:net';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { ownServer, ownSocket } from '@caulk/scope';
import { NODE_IP, tcpSockets, tempDir } from '@caulk/tools/lab';
import { container, eventually, pod, POLITE } from './support.js';

export const REQUESTS = '/apis/certificates.k8s.io/v1/certificatesigningrequests';
export const LEASE = '/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node';
const DEFAULT = '/api/v1/namespaces/default';

/** The kernel's word: the inodes of a process's established connections to a port. */
export function connectionsOf(pid, port) {
  const own = readdirSync(`/proc/${pid}/fd`).flatMap((fd) => {
    try {
      return /^socket:\[(\d+)/.exec(readlinkSync(`/proc/${pid}/fd/${fd}`))?.[1] ?? [];
    } catch {
      return [];
    }
  });
  return tcpSockets(pid)
    .filter(({ remotePort, established }) => established && remotePort === port)
    .map(({ inode }) => inode)
    .filter((inode) => own.includes(inode));
}

/** A pod with `count` ConfigMaps and Secrets in one volume. The first is the file `/objects/0`. */
export async function podWithObjects(lab, name, count) {
  const sources = await Promise.all(
    Array.from({ length: count }, async (_, at) => {
      const metadata = { name: `${name}-${at}` };
      if (at % 2 === 0)
        await lab.create(`${DEFAULT}/configmaps`, { metadata, data: { [at]: 'old' } });
      else await lab.create(`${DEFAULT}/secrets`, { metadata, stringData: { [at]: 'old' } });
      return { [at % 2 === 0 ? 'configMap' : 'secret']: metadata };
    }),
  );
  return pod(name, {
    nodeName: 'node',
    hostNetwork: true,
    terminationGracePeriodSeconds: 1,
    containers: [container(POLITE, { volumeMounts: [{ name: 'all', mountPath: '/objects' }] })],
    volumes: [{ name: 'all', projected: { sources } }],
  });
}

export async function servingRequests(lab) {
  const { items } = await lab.get(
    `${REQUESTS}?fieldSelector=spec.signerName=kubernetes.io/kubelet-serving`,
  );
  return items;
}

/** Waits for a request that has no verdict yet, and resolves to its name. */
export async function pendingRequest(lab, but = []) {
  let found;
  await eventually(async () => {
    found = (await servingRequests(lab)).find(
      ({ metadata, status }) => !status.conditions && !but.includes(metadata.name),
    );
    return found;
  }).toBeDefined();
  return found.metadata.name;
}

/** What the node's API presents, if a client that trusts only the cluster accepts it. */
export async function servedCertificate(parent, plane, servername?) {
  await using scope = parent.child('handshake');
  const options = { host: NODE_IP, port: 10250, ca: readFileSync(plane.caFile), servername };
  const socket = ownSocket(scope, connect(options));
  return await once(socket, 'secureConnect').then(
    () => socket.getPeerX509Certificate(),
    () => undefined,
  );
}

/** A kubeconfig whose plugin prints the credential that was last given. */
export function execKubeconfig(scope, plane) {
  const directory = tempDir(scope);
  const [path, answer] = ['kubeconfig', 'answer'].map((name) => join(directory, name));
  const apiVersion = 'client.authentication.k8s.io/v1beta1';
  const cluster = { server: plane.server, 'certificate-authority': plane.caFile };
  const config = {
    clusters: [{ name: 'c', cluster }],
    users: [{ name: 'u', user: { exec: { apiVersion, command: 'cat', args: [answer] } } }],
    contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
    'current-context': 'x',
  };
  writeFileSync(path, JSON.stringify(config));
  const give = (status) =>
    writeFileSync(answer, JSON.stringify({ apiVersion, kind: 'ExecCredential', status }));
  return { path, give };
}

/** An HTTP proxy. After `silence`, the tunnels that it has carry nothing, and stay open. */
export async function startForwardProxy(scope) {
  const [asked, sockets] = [[], []];
  const server = createServer().on('connect', ({ url }, client) => {
    asked.push(url);
    const [host, port] = url.split(':');
    const upstream = ownSocket(scope, connectTcp(port, host));
    sockets.push(client, upstream);
    upstream.on('connect', () => client.write('HTTP/1.1 200 OK\r\n\r\n'));
    upstream.on('close', () => client.end());
    client
      .on('close', () => upstream.destroy())
      .pipe(upstream)
      .pipe(client);
  });
  await once(ownServer(scope, server).listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  const silence = () => sockets.forEach((socket) => socket.unpipe().resume());
  return { port, url: `http://127.0.0.1:${port}`, asked, silence };
}
