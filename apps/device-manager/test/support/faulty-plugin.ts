import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { implement, serve } from '@caulk/grpc';
import { DevicePluginService, ListAndWatchResponse } from '@caulk/proto/deviceplugin';
import { Wakeup } from '@caulk/scope';

export const listOf = (...ids) => ({
  devices: ids.map((ID) => ({ ID, health: 'Healthy', topology: undefined })),
});

/** Sends a Buffer as it is, so that a reply can have any shape. */
const RAW = Object.fromEntries(
  Object.entries(DevicePluginService).map(([name, method]) => [
    name,
    {
      ...method,
      responseSerialize: (reply) =>
        Buffer.isBuffer(reply) ? reply : method.responseSerialize(reply),
    },
  ]),
);

export const encoded = (list) => Buffer.from(ListAndWatchResponse.encode(list).finish());

/** A device plugin that does what plugin-kit would refuse to. It never registers by itself. */
export async function faultyPlugin(scope, socket, { list = listOf('d0'), ...handlers } = {}) {
  const plugin = { complaints: [], streams: { accepted: 0, open: 0 }, list, cut: new Wakeup() };
  const service = implement(RAW, {
    getDevicePluginOptions(_request, { metadata }) {
      plugin.complaints.push(...metadata.get('caulk-error-bin').map(String));
      return { preStartRequired: false, getPreferredAllocationAvailable: false };
    },
    async listAndWatch(_request, { scope: call, send }) {
      plugin.streams.accepted++;
      plugin.streams.open++;
      call.defer(() => plugin.streams.open--);
      if (plugin.list) await send(plugin.list);
      await plugin.cut.wait(call, Infinity);
    },
    ...handlers,
  });
  mkdirSync(dirname(socket), { recursive: true });
  const server = await serve(scope, socket, [service]);
  return Object.assign(plugin, { socket, connections: server.connections, close: server.close });
}
