import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { connect, createServer } from 'node:net';
import { ownServer, ownSocket } from '@caulk/scope';

async function listen(scope, server) {
  await once(ownServer(scope, server).listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

function join(scope, client, port) {
  const upstream = ownSocket(scope, connect(port, '127.0.0.1'));
  client
    .on('close', () => upstream.destroy())
    .pipe(upstream)
    .pipe(client);
  return upstream;
}

/** A link to `port`. After `cut`, the connections that it has carry nothing, and stay open. */
export async function startLink(scope, port) {
  const pairs = [];
  const server = createServer({ allowHalfOpen: true }, (client) =>
    pairs.push([client, join(scope, client, port)]),
  );
  const cut = () => pairs.flat().forEach((socket) => socket.unpipe().resume());
  return { port: await listen(scope, server), cut };
}

/** Proxies that take every tunnel to `port`, whatever it names. `asked` has the logins and names. */
export async function startProxy(scope, scheme, port, identity) {
  const asked = [];
  const connectProxy = (server) =>
    server.on('connect', ({ url, headers }, client) => {
      const login = atob(headers['proxy-authorization']?.replace('Basic ', '') ?? '');
      asked.push(`${login} ${url}`);
      if (!login) return void client.end('HTTP/1.1 407 Who\r\n\r\n');
      client.write('HTTP/1.1 200 OK\r\n\r\n');
      join(scope, client, port);
    });
  const socks = async (client) => {
    const next = async () => (await once(client, 'data'))[0];
    await next();
    client.write(Buffer.of(5, 2));
    const login = await next();
    client.write(Buffer.of(1, 0));
    const target = await next();
    const [user, password] = [login.subarray(2, 2 + login[1]), login.subarray(3 + login[1])];
    asked.push(
      `${user}:${password} ${target.subarray(5, -2)}:${target.readUInt16BE(target.length - 2)}`,
    );
    client.write(Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
    join(scope, client, port);
  };
  const servers = {
    http: () => connectProxy(createHttpServer()),
    https: () => connectProxy(createHttpsServer(identity)),
    socks5: () => createServer(socks),
  };
  return { port: await listen(scope, servers[scheme]()), asked };
}
