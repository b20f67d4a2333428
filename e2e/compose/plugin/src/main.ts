// Device plugins in a container of their own. The test steers them through a socket.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { connect, GrpcError, type GrpcServer, implement, serve, status } from '@caulk/grpc';
import { type DevicePlugin, type DevicePluginOptions, startDevicePlugin } from '@caulk/plugin-kit';
import { DevicePluginService, RegistrationClient } from '@caulk/proto/deviceplugin';
import { ownServer, Scope } from '@caulk/scope';

const DIRECTORY = '/var/lib/kubelet/device-plugins';

const scope = Scope.root('plugins');
const plugins = new Map<string, DevicePlugin>();
let broken: GrpcServer | undefined;

function refuse(): never {
  throw new GrpcError(status.INTERNAL, 'this plugin is broken');
}

const commands = {
  async start(options: Pick<DevicePluginOptions, 'resourceName' | 'devices' | 'route'>) {
    const plugin = await startDevicePlugin(scope, {
      ...options,
      allocate: (ids) => ({ envs: { DEVICES: ids.join() }, annotations: { devices: ids.join() } }),
    });
    plugins.set(options.resourceName, plugin);
    return plugin.socket;
  },

  async close(resourceName: string) {
    await plugins.get(resourceName)?.close();
    plugins.delete(resourceName);
  },

  async registerTwice(resourceName: string) {
    const plugin = plugins.get(resourceName)!;
    await Promise.allSettled([plugin.register(), plugin.register()]);
  },

  /** What each plugin counts on its own side of its socket. */
  async counts() {
    const counts = [...plugins].map(([name, { connections, streams, registrations }]) => {
      const tally = { connections: connections.open, streams: streams.open, registrations };
      return [name, tally] as const;
    });
    return Object.fromEntries(counts);
  },

  /** Registers a plugin that accepts the connection, and then fails every call. */
  async registerBroken() {
    broken ??= await serve(scope, `${DIRECTORY}/broken.sock`, [
      implement(DevicePluginService, {
        getDevicePluginOptions: refuse,
        listAndWatch: refuse,
        getPreferredAllocation: refuse,
        allocate: refuse,
        preStartContainer: refuse,
      }),
    ]);
    await using call = scope.child('register');
    await connect(call, RegistrationClient, `${DIRECTORY}/kubelet.sock`)
      .call('register', {
        version: 'v1beta1',
        endpoint: 'broken.sock',
        resourceName: 'example.com/broken',
        options: undefined,
      })
      .catch(() => undefined);
  },

  async brokenCounts() {
    return { accepted: broken?.connections.accepted, open: broken?.connections.open };
  },
};

export type Commands = typeof commands;

const server = createServer(async (request, response) => {
  try {
    const [name, argument] = (await json(request)) as [keyof Commands, never];
    response.end(JSON.stringify({ result: await commands[name](argument) }));
  } catch (error) {
    response.end(JSON.stringify({ error: String(error) }));
  }
});
await once(ownServer(scope, server).listen('/control/socket'), 'listening');
