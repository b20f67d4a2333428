import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { createSecureServer } from 'node:http2';
import { createServer } from 'node:net';
import { ownServer } from '@caulk/scope';

const OK = 'HTTP/1.1 200 OK\r\n';
const CHUNKED = `${OK}Transfer-Encoding: chunked\r\n\r\n`;

/** Replies as people write them by hand, and the kubelet's verdict on each. `none` does not count. */
export const REPLIES = [
  ['pass', 'bare line feeds', 'HTTP/1.1 200 OK\n\nok\n'],
  ['pass', 'mixed line ends', 'HTTP/1.1 200 OK\r\nServer: nc\n\r\nok'],
  ['pass', 'no reason', 'HTTP/1.0 200\r\n\r\n'],
  ['pass', 'two spaces', 'HTTP/1.1  200 OK\r\n\r\n'],
  ['pass', 'another version', 'HTTP/2.0 204 Fine\r\n\r\n'],
  ['pass', 'a space in a name', `${OK}Content Type : text\r\n\r\nok`],
  ['pass', 'a folded header', `${OK}A: b\r\n  c\r\n\r\nok`],
  ['pass', 'more than its length', `${OK}Content-Length: 2\r\n\r\nok\n`],
  ['pass', 'its length twice', `${OK}Content-Length: 2\r\ncontent-length:2\r\n\r\nok`],
  [
    'pass',
    'a length and chunks',
    `${OK}Content-Length: 9\r\nTransfer-Encoding: Chunked\r\n\r\n2;x\r\nok\r\n0\r\n\r\n`,
  ],
  ['pass', 'chunks under HTTP/1.0', 'HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nok'],
  ['pass', 'a 100 first', `HTTP/1.1 100 Continue\n\n${OK}\r\n`],
  ['pass', 'a redirect to nowhere', 'HTTP/1.1 302 Found\n\n'],
  ['fail', 'an error', 'HTTP/1.1 503 Busy\n\nlater\n'],
  ['fail', 'no blank line', 'HTTP/1.1 200 OK\n'],
  ['fail', 'a body among the headers', 'HTTP/1.1 200 OK\nok\n\n'],
  ['fail', 'no status line', 'ok\n'],
  ['fail', 'a blank line first', `\r\n${OK}\r\n`],
  ['fail', 'two lengths', `${OK}Content-Length: 2\r\nContent-Length: 3\r\n\r\nok\n`],
  ['fail', 'an unknown encoding', `${OK}Transfer-Encoding: identity\r\n\r\nok`],
  ['none', 'less than its length', `${OK}Content-Length: 9\r\n\r\nok`],
  ['none', 'no chunks where it promised them', `${CHUNKED}ok\n`],
  ['none', 'a body that never ends', `${OK}\r\nok`, 'stays open'],
];

/** A probe's path, and what the kubelet asks for. */
export const PATHS = [
  ['healthz', '/healthz'],
  ['/a/../b/./c', '/a/../b/./c'],
  ['/a b\\é|?q="x"&r=<y>#part', '/a%20b%5C%C3%A9%7C?q="x"&r=<y>'],
  ['/a%2Fb[1]?', '/a%2Fb[1]?'],
  ['/100%?x', '/100%25%3Fx'],
  ['http://elsewhere:1/ready', '/ready'],
];

export const HEADERS = [
  { name: 'x-b', value: 'é' },
  { name: 'X-A', value: '1' },
  { name: 'x-a', value: '2' },
];

/** What the kubelet sends with `HEADERS`, after the request line. */
export const headLines = (port) => [
  `Host: 127.0.0.1:${port}`,
  'User-Agent: kube-probe/1.34',
  ...['Accept: */*', 'X-A: 1', 'X-A: 2', 'X-B: é', 'Connection: close'],
];

/** Serves `REPLIES` at /reply/INDEX, and anything else with a 200. `h2Port` speaks only HTTP/2. */
export async function startEndpoints(scope) {
  const heads = new Map<string, string[]>();
  const server = createServer((socket) => {
    socket.once('data', (request) => {
      const [line, ...headers] = String(request).trimEnd().split('\r\n');
      const target = line.slice('GET '.length, -' HTTP/1.1'.length);
      heads.set(target, headers);
      const [, , reply = `${OK}\r\n`, staysOpen] =
        REPLIES[/^\/reply\/(\d+)/.exec(target)?.[1]] ?? [];
      socket[staysOpen ? 'write' : 'end'](reply);
    });
  });
  const make = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -keyout -';
  const pem = execFileSync('openssl', make.split(' '), { stdio: 'pipe' });
  const h2 = createSecureServer({ key: pem, cert: pem }, (_, response) => response.end('ok'));
  const [port, h2Port] = await Promise.all(
    [server, h2].map(async (each) => {
      await once(ownServer(scope, each).listen(0, '127.0.0.1'), 'listening');
      return each.address().port;
    }),
  );
  return { port, h2Port, heads };
}
