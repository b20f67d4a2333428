import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { connect, isIP, type Socket } from 'node:net';
import type { Probe } from '@caulk/pod-spec';
import { ownSocket, type Scope } from '@caulk/scope';
import { authorityOf, type Endpoint, MAX_OUTPUT_BYTES } from './target.js';

type HttpGet = NonNullable<Probe['httpGet']>;
type Headers = Record<string, string[]>;

const MAX_REQUESTS = 10;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const MAX_HEADER_BYTES = 256 * 1024;

interface Location extends Endpoint {
  secure: boolean;
  path: string;
}

export interface HttpAnswer {
  status: number;
  body: string;
}

/** A GET with no proxy, keep-alive or certificate check, that follows redirects on one host. */
export async function httpGet(
  scope: Scope,
  action: HttpGet,
  endpoint: Endpoint,
  userAgent: string,
): Promise<HttpAnswer> {
  const headers = headersOf(action, userAgent);
  // Parsed under a stand-in host, so that nothing in the path can name another.
  const { pathname, search } = new URL(`http://pod/${(action.path ?? '').replace(/^\//, '')}`);
  let location: Location = {
    ...endpoint,
    secure: action.scheme === 'HTTPS',
    path: pathname + search,
  };
  for (let requests = 0; requests < MAX_REQUESTS; requests++) {
    await using hop = scope.child('http-request');
    const response = await send(hop, location, headers);
    const next = redirectOf(response, location);
    if (!next) return { status: response.statusCode ?? 0, body: await readBody(hop, response) };
    location = next;
  }
  throw new Error(`stopped after ${MAX_REQUESTS} redirects`);
}

function headersOf({ httpHeaders = [] }: HttpGet, userAgent: string): Headers {
  const given = new Map<string, string[]>();
  for (const { name, value } of httpHeaders as { name: string; value?: string }[]) {
    // Go's spelling, which is what servers have always got from the kubelet.
    const key = name.toLowerCase().replace(/(^|-)[a-z]/g, (start) => start.toUpperCase());
    given.set(key, [...(given.get(key) ?? []), value ?? '']);
  }
  for (const [key, value] of Object.entries({ 'User-Agent': userAgent, Accept: '*/*' })) {
    if (!given.has(key)) given.set(key, [value]);
    else if (given.get(key)?.[0] === '') given.delete(key);
  }
  return Object.fromEntries(given);
}

async function send(scope: Scope, location: Location, headers: Headers): Promise<IncomingMessage> {
  const socket = await dial(scope, location);
  const outgoing = request({
    createConnection: () => socket,
    path: location.path,
    headers: { ...headers, Host: headers.Host?.[0] ?? authorityOf(location), Connection: 'close' },
    maxHeaderSize: MAX_HEADER_BYTES,
  });
  // A socket that the scope destroys fails its request, with nobody left to hear it.
  outgoing.on('error', () => undefined).end();
  const [response] = (await scope.wait(once(outgoing, 'response'), Infinity)) as [IncomingMessage];
  return response.on('error', () => undefined);
}

async function dial(scope: Scope, { host, port, secure }: Location): Promise<Socket> {
  if (!secure) return ownSocket(scope, connect({ host, port }));
  const tls = await import('node:tls');
  const name = isIP(host) === 0 && { servername: host };
  return ownSocket(scope, tls.connect({ host, port, rejectUnauthorized: false, ...name }));
}

/** A redirect to another host is not followed, and so stands as the answer. */
function redirectOf({ statusCode = 0, headers }: IncomingMessage, from: Location): Location | null {
  if (!REDIRECTS.has(statusCode) || !headers.location) return null;
  const base = new URL(`${from.secure ? 'https' : 'http'}://${authorityOf(from)}${from.path}`);
  const url = new URL(headers.location, base);
  if (url.hostname !== base.hostname) return null;
  const secure = url.protocol === 'https:';
  const port = url.port ? Number(url.port) : secure ? 443 : 80;
  return { host: from.host, port, secure, path: url.pathname + url.search };
}

async function readBody(scope: Scope, response: IncomingMessage): Promise<string> {
  const read = async (): Promise<string> => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of response as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      if ((bytes += chunk.length) >= MAX_OUTPUT_BYTES) break;
    }
    return Buffer.concat(chunks).toString('utf8', 0, MAX_OUTPUT_BYTES);
  };
  return scope.wait(read(), Infinity);
}
