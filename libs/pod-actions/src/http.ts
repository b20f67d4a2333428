import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';
import type { Probe } from '@caulk/pod-spec';
import { NO_DEADLINE, ownSocket, type Scope } from '@caulk/scope';
import { getOverHttp1, type HttpRequest, type HttpResponse } from './http1.js';
import { requestTarget } from './request-target.js';
import { resolvedIn } from './resolver.js';
import { authorityOf, type Endpoint } from './target.js';

type HttpGet = NonNullable<Probe['httpGet']>;
type Headers = HttpRequest['headers'];

const MAX_REQUESTS = 10;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const NEVER_SENT = new Set([
  'Host',
  'User-Agent',
  'Content-Length',
  'Transfer-Encoding',
  'Trailer',
]);

interface Location extends Endpoint {
  secure: boolean;
  target: string;
  /** The Host header. */
  authority: string;
}

/** What an action asks for, whichever address it goes to. */
interface Asked {
  target: string;
  host: string;
  agent: string | undefined;
  others: Headers;
  hasReferer: boolean;
}

/** One request, on a connection of its own. */
interface Hop {
  response: Promise<HttpResponse>;
  close: () => unknown;
}

/** A probe asks the same every time. Each entry ends with its pod's spec. */
const ASKED = new WeakMap<HttpGet, Asked>();

/** Or Node allocates 64 KiB for each read. `Input` copies a chunk before the next is read. */
const READ_BUFFER = Buffer.alloc(16 * 1024);

/**
 * A GET with no proxy, keep-alive or certificate check, that follows redirects on one host.
 * The last connection stays open, for the body, until `scope` closes.
 */
export async function httpGet(
  scope: Scope,
  action: HttpGet,
  endpoint: Endpoint,
  userAgent: string,
): Promise<HttpResponse> {
  const { target, host, agent, others, hasReferer } = askedBy(action);
  let location: Location = {
    host: endpoint.host,
    port: endpoint.port,
    secure: action.scheme === 'HTTPS',
    target,
    authority: host === '' ? authorityOf(endpoint) : host,
  };
  let rest = others;
  for (let requests = 0; requests < MAX_REQUESTS; requests++) {
    const headers: Headers = [['Host', location.authority]];
    if (agent !== '') headers.push(['User-Agent', agent ?? userAgent]);
    const request = { target: location.target, headers: headers.concat(rest) };
    const hop = (location.secure ? sendSecurely : sendPlainly)(scope, location, request);
    const response = await hop.response;
    const next = redirectOf(response, location);
    if (!next) return response;
    await hop.close();
    const refers = !hasReferer && (next.secure || !location.secure);
    rest = refers ? sorted([...others, ['Referer', urlOf(location)]]) : others;
    location = next;
  }
  throw new Error(`stopped after ${MAX_REQUESTS} redirects`);
}

function askedBy(action: HttpGet): Asked {
  let asked = ASKED.get(action);
  if (asked) return asked;
  const given = givenHeaders(action);
  const first = (wanted: string): string | undefined =>
    given.find(([name]) => name === wanted)?.[1];
  const others = given.filter(
    ([name]) => !NEVER_SENT.has(name) && (name !== 'Accept' || first(name)),
  );
  if (first('Accept') === undefined) others.push(['Accept', '*/*']);
  asked = {
    target: requestTarget(action.path),
    host: first('Host') ?? '',
    agent: first('User-Agent'),
    others: sorted(others),
    hasReferer: first('Referer') !== undefined,
  };
  ASKED.set(action, asked);
  return asked;
}

function sorted(headers: Headers): Headers {
  return headers.sort(([a], [b]) => Number(a > b) - Number(a < b));
}

function givenHeaders({ httpHeaders = [] }: HttpGet): Headers {
  return (httpHeaders as { name: string; value?: string }[]).map(({ name, value = '' }) => {
    if (/[^\t -~\x80-\uffff]/.test(value))
      throw new Error(`the header ${name} has a control character`);
    // Go's spelling, which is what servers have always got from the kubelet.
    const key = name.toLowerCase().replace(/(^|-)[a-z]/g, (start) => start.toUpperCase());
    return [key, Buffer.from(value.trim()).toString('latin1')];
  });
}

function sendPlainly(scope: Scope, { host, port }: Location, request: HttpRequest): Hop {
  const onread = {
    buffer: READ_BUFFER,
    callback: (length: number): boolean => socket.emit('data', READ_BUFFER.subarray(0, length)),
  };
  const socket: Socket = ownSocket(scope, connect({ host, port, onread, ...resolvedIn(scope) }));
  return { response: getOverHttp1(scope, socket, request), close: () => socket.destroy() };
}

function sendSecurely(owner: Scope, location: Location, request: HttpRequest): Hop {
  const scope = owner.child('http-request');
  return { response: getOverTls(scope, location, request), close: () => scope.close() };
}

async function getOverTls(
  scope: Scope,
  { host, port }: Location,
  request: HttpRequest,
): Promise<HttpResponse> {
  const peer = { host, port, ...resolvedIn(scope) };
  const tls = await import('node:tls');
  const name = isIP(host) === 0 && { servername: host };
  const options = {
    ...peer,
    rejectUnauthorized: false,
    ALPNProtocols: ['h2', 'http/1.1'],
    ...name,
  };
  const socket = ownSocket(scope, tls.connect(options));
  await scope.wait(once(socket, 'secureConnect'), NO_DEADLINE);
  if (socket.alpnProtocol !== 'h2') return getOverHttp1(scope, socket, request);
  return (await import('./http2.js')).getOverHttp2(scope, socket, request);
}

function urlOf(location: Location): string {
  return `${location.secure ? 'https' : 'http'}://${authorityOf(location)}${location.target}`;
}

/** A redirect to another host is not followed, and so stands as the answer. */
function redirectOf({ status, location }: HttpResponse, from: Location): Location | null {
  if (!REDIRECTS.has(status) || !location) return null;
  const base = new URL(urlOf(from));
  const url = new URL(Buffer.from(location, 'latin1').toString(), base);
  if (url.hostname !== base.hostname) return null;
  const secure = url.protocol === 'https:';
  if (!secure && url.protocol !== 'http:') throw new Error(`it redirects to ${url.protocol}`);
  const port = url.port ? Number(url.port) : secure ? 443 : 80;
  // A Host header that the probe sets lasts only through relative redirects.
  const authority = URL.canParse(location) ? url.host : from.authority;
  return { host: from.host, port, secure, authority, target: url.pathname + url.search };
}
