import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createSecureServer, type Http2ServerRequest, type Http2ServerResponse } from 'node:http2';
import { request } from 'node:https';
import type { AddressInfo } from 'node:net';
import { dirname, join } from 'node:path';
import { type Access, readKubeconfig } from '@caulk/kube-api';
import { ownServer, ownSocket, type Scope } from '@caulk/scope';
import { NODE_IP } from '../../sandbox/command.js';
import { tcpSockets } from '../tcp-sockets.js';
import type { ControlPlane } from './control-plane.js';

/** `silent` takes requests and says nothing more, as a server behind a dead link does. */
export type ApiFault = 'none' | 'down' | 'silent' | 'throttled';

/** With an error, as a reset without one would read as the end of the answer. */
function cut(response: Http2ServerResponse): void {
  response.destroy(new Error('cut'));
}

/** Stands between one node and the real API server, to count its calls and to make faults. */
export class ApiProxy {
  url = '';
  /** Each request so far, as `METHOD PATH`. */
  readonly requests: string[] = [];
  /** Each of these requests gets one 404, as from a server that has yet to fill its caches. */
  readonly notFoundOnce = new Set<string>();
  readonly #open = new Map<Http2ServerResponse, { line: string; peerPort?: number }>();
  readonly #scope: Scope;
  readonly #node: Access;
  #fault: ApiFault = 'none';

  constructor(scope: Scope, node: Access) {
    this.#scope = scope;
    this.#node = node;
  }

  /** The requests that have not ended, which are the watches when all is well. */
  get open(): string[] {
    // Node's TLS server misses the end of a connection that is reset as it writes, so ask the kernel.
    const port = Number(new URL(this.url).port);
    const peers = tcpSockets().filter(
      ({ localPort, established }) => established && localPort === port,
    );
    return [...this.#open.values()]
      .filter(({ peerPort }) => peers.some(({ remotePort }) => remotePort === peerPort))
      .map(({ line }) => line);
  }

  setFault(fault: ApiFault): void {
    this.#fault = fault;
    if (fault !== 'down' && fault !== 'throttled') return;
    for (const response of this.#open.keys()) cut(response);
  }

  handle(incoming: Http2ServerRequest, response: Http2ServerResponse): void {
    const { method, url } = incoming;
    const headers = Object.fromEntries(
      Object.entries(incoming.headers).filter(([name]) => !name.startsWith(':')),
    );
    const line = `${method} ${decodeURIComponent(url)}`;
    this.requests.push(line);
    if (this.#fault === 'down') return cut(response);
    if (this.notFoundOnce.delete(line)) return void response.writeHead(404).end();
    if (this.#fault === 'throttled')
      return void response.writeHead(429, { 'retry-after': '1' }).end();
    const scope = this.#scope.child('proxied request');
    this.#open.set(response, { line, peerPort: incoming.socket.remotePort });
    response.on('close', () => {
      this.#open.delete(response);
      scope.end();
    });
    if (this.#fault === 'silent') return void incoming.resume();
    const { server, ca, cert, key } = this.#node;
    const outgoing = request(server + url, { method, headers, ca, cert, key, agent: false });
    outgoing.on('socket', (socket) => ownSocket(scope, socket));
    outgoing.on('error', () => cut(response));
    outgoing.on('response', (answer) => {
      const { connection, 'transfer-encoding': encoding, ...kept } = answer.headers;
      response.writeHead(answer.statusCode ?? 502, kept);
      // What a silence has swallowed stays lost, and so does all that would follow it.
      let muted = false;
      answer.on(
        'data',
        (chunk: Buffer) => (muted ||= this.#fault === 'silent') || response.write(chunk),
      );
      answer.on('end', () => muted || response.end());
      answer.on('error', () => cut(response));
    });
    incoming.pipe(outgoing);
  }
}

/** It calls the API server as the named node, so the Node authorizer still decides. */
export async function startApiProxy(
  scope: Scope,
  plane: ControlPlane,
  nodeName: string,
): Promise<ApiProxy> {
  const proxy = new ApiProxy(scope, await readKubeconfig(await plane.nodeKubeconfig(nodeName)));
  const pki = (file: string): Buffer => readFileSync(join(dirname(plane.caFile), file));
  const identity = { cert: pki('apiserver.crt'), key: pki('apiserver.key') };
  const server = createSecureServer(identity, (...call) => proxy.handle(...call));
  await once(ownServer(scope, server).listen(0, NODE_IP), 'listening');
  proxy.url = `https://${NODE_IP}:${(server.address() as AddressInfo).port}`;
  return proxy;
}
