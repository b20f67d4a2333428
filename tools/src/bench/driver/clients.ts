import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import type { Scope } from '@caulk/scope';
import WebSocket from 'ws';
import { NODE_NAME } from '../../lab/kubelet.js';

const API = '127.0.0.1:10250';
/**
 * Each agent signs a certificate of its own, and the driver knows neither's files. The curve is
 * that of Kubernetes' clients, whatever the machine's OpenSSL prefers.
 */
const TLS = { rejectUnauthorized: false, agent: false, ecdhCurve: 'X25519' } as const;
const TIMEOUT_MS = 60_000;
const CHANNEL = { stdin: 0, stdout: 1, status: 3 };

export const ECHO_PORT = 7000;
/** Prints once, and echoes on its port. */
export const LISTENER = `echo tick; nc -ll -p ${ECHO_PORT} -e cat &`;
/** Also prints all the time, so that an attach has a first byte too. */
export const TALKER = `${LISTENER} (while usleep 100000; do echo tick; done) &`;

export const STREAM_KINDS = ['exec', 'attach', 'port-forward', 'logs'] as const;
export type StreamKind = (typeof STREAM_KINDS)[number];

const pathOf = (pod: string): string => `default/${pod}-${NODE_NAME}`;

export function execUrl(pod: string, command: readonly string[], more = ''): string {
  const words = command.map((word) => `command=${encodeURIComponent(word)}`);
  return `wss://${API}/exec/${pathOf(pod)}/main?output=1&${words.join('&')}${more}`;
}

/** When `scope` closes, the connection is dropped as a killed client's would be. */
function dial(scope: Scope, url: string): WebSocket {
  const socket = new WebSocket(url, 'v4.channel.k8s.io', { ...TLS, perMessageDeflate: false });
  socket.on('error', (error) => scope.end(error));
  scope.defer(() => socket.terminate(), 'socket');
  return socket;
}

async function request(scope: Scope, path: string): Promise<IncomingMessage> {
  const sent = get(`https://${API}${path}`, { ...TLS, signal: scope.signal });
  sent.on('error', () => undefined);
  const [response] = (await scope.wait(once(sent, 'response'), TIMEOUT_MS, path)) as [
    IncomingMessage,
  ];
  if (response.statusCode !== 200) throw new Error(`${path}: ${await text(response)}`);
  return response.on('error', () => undefined);
}

export async function getPage(parent: Scope, path: string): Promise<string> {
  await using scope = parent.child('page', path);
  return await scope.wait(text(await request(scope, path)), TIMEOUT_MS, path);
}

/** Runs a command to its success, and resolves to the size of its output. */
export async function runCommand(parent: Scope, url: string): Promise<number> {
  await using scope = parent.child('exec');
  const socket = dial(scope, url);
  let bytes = 0;
  const ended = new Promise<string>((resolve) => {
    socket.on('close', () => resolve('the stream ended with no status'));
    socket.on('message', (message: Buffer) => {
      if (message[0] === CHANNEL.stdout) bytes += message.length - 1;
      if (message[0] === CHANNEL.status && message.length > 1) resolve(message.toString('utf8', 1));
    });
  });
  const status = await scope.wait(ended, TIMEOUT_MS, 'an exec');
  if (!status.includes('"Success"')) throw new Error(`an exec failed: ${status}`);
  return bytes;
}

/** Opens a stream until `scope` closes, and resolves once data has come back, if any will. */
export async function openStream(
  scope: Scope,
  kind: StreamKind,
  pod: string,
  { podTalks = true } = {},
): Promise<void> {
  if (kind === 'logs') {
    const log = await request(scope, `/containerLogs/${pathOf(pod)}/main?follow=true&tailLines=1`);
    await scope.wait(once(log, 'data'), TIMEOUT_MS, 'a log line');
    return;
  }
  const url = {
    exec: execUrl(pod, ['cat'], '&input=1'),
    attach: `wss://${API}/attach/${pathOf(pod)}/main?output=1`,
    'port-forward': `wss://${API}/portForward/${pathOf(pod)}?port=${ECHO_PORT}`,
  }[kind];
  await openSocket(scope, kind, url, podTalks);
}

/** The same for a stream that is a WebSocket, to an agent or to the runtime. */
export async function openSocket(
  scope: Scope,
  kind: Exclude<StreamKind, 'logs'>,
  url: string,
  podTalks: boolean,
): Promise<void> {
  const socket = dial(scope, url);
  const answered = new Promise<void>((resolve, reject) => {
    socket.on('close', () => reject(new Error(`${kind} ended before its first byte`)));
    if (kind === 'attach' && !podTalks) socket.on('open', resolve);
    socket.on('message', (message: Buffer) => message.includes('tick') && resolve());
  });
  // A forwarded port's data has channel 0 too.
  const input = Buffer.concat([Buffer.of(CHANNEL.stdin), Buffer.from('tick\n')]);
  if (kind !== 'attach') socket.on('open', () => socket.send(input));
  await scope.wait(answered, TIMEOUT_MS, kind);
}
