import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { isIPv6, type Socket } from 'node:net';
import { unescape } from 'node:querystring';
import { type Endpoint, endpointOf } from './proxy.js';

/** Makes a connection with a proxy one with `target`. The proxy looks the target's name up. */
export function tunnel(socket: Socket, proxy: URL, target: Endpoint): Promise<void> {
  return (proxy.protocol.startsWith('socks') ? bySocks : byConnect)(socket, proxy, target);
}

async function byConnect(socket: Socket, proxy: URL, { host, port }: Endpoint): Promise<void> {
  const authority = `${isIPv6(host) ? `[${host}]` : host}:${port}`;
  const login = Buffer.from(unescape(`${proxy.username}:${proxy.password}`)).toString('base64');
  const outgoing = request({
    createConnection: () => socket,
    method: 'CONNECT',
    path: authority,
    headers: {
      host: authority,
      connection: 'keep-alive',
      'user-agent': 'caulk',
      ...(proxy.username && { 'proxy-authorization': `Basic ${login}` }),
    },
  });
  const [{ statusCode = 0 }] = (await once(outgoing.end(), 'connect')) as [IncomingMessage];
  if (statusCode === 200) return;
  const mend = statusCode === 407 ? ': check the user and the password in its URL' : '';
  throw new Error(`the proxy answered ${statusCode}${mend}`);
}

async function bySocks(socket: Socket, proxy: URL, destination: Endpoint): Promise<void> {
  const { default: socks } = await import('socks');
  await socks.SocksClient.createConnection({
    command: 'connect',
    existing_socket: socket,
    destination,
    proxy: {
      type: 5,
      ...endpointOf(proxy),
      userId: unescape(proxy.username),
      password: unescape(proxy.password),
    },
  });
}
