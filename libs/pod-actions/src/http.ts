import { once } from 'node:events';
import { connect, isIP } from 'node:net';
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
  const given = givenHeaders(action);
  const first = (wanted: string): string | undefined =>
    given.find(([name]) => name === wanted)?.[1];
  const agent = first('User-Agent') ?? userAgent;
  const others = given.filter(
    ([name]) => !NEVER_SENT.has(name) && (name !== 'Accept' || first(name)),
  );
  if (first('Accept') === undefined) others.push(['Accept', '*/*']);
  const host = first('Host') ?? '';
  let location: Location = {
    ...endpoint,
    secure: action.scheme === 'HTTPS',
    target: requestTarget(action.path),
    authority: host === '' ? authorityOf(endpoint) : host,
  };
  let referer: Headers = [];
  for (let requests = 0; requests < MAX_REQUESTS; requests++) {
    const headers: Headers = [['Host', location.authority]];
    if (agent) headers.push(['User-Agent', agent]);
    headers.push(...[...others, ...referer].sort(([a], [b]) => Number(a > b) - Number(a < b)));
    const hop = scope.child('http-request');
    const response = await send(hop, location, { target: location.target, headers });
    const next = redirectOf(response, location);
    if (!next) return response;
    await hop.close();
    const refers = first('Referer') === undefined && (next.secure || !location.secure);
    referer = refers ? [['Referer', urlOf(location)]] : [];
    location = next;
  }
  throw new Error(`stopped after ${MAX_REQUESTS} redirects`);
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

async function send(
  scope: Scope,
  { host, port, secure }: Location,
  request: HttpRequest,
): Promise<HttpResponse> {
  const peer = { host, port, ...resolvedIn(scope) };
  if (!secure) return getOverHttp1(scope, ownSocket(scope, connect(peer)), request);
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
