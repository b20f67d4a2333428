import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { implement, serve } from '@caulk/grpc';
import { NodeService } from '@caulk/proto/csi';
import { RegistrationService } from '@caulk/proto/pluginregistration';

/** A registration socket that says what it is told to, and notes what it hears. */
export async function registrar(scope, socket, info = {}, { onNotify, getInfo } = {}) {
  const notices = [];
  const plugin = {
    type: 'DevicePlugin',
    name: 'example.com/gpu',
    endpoint: '',
    supportedVersions: ['v1beta1'],
    ...info,
  };
  const service = implement(RegistrationService, {
    getInfo: getInfo ?? (() => plugin),
    async notifyRegistrationStatus({ pluginRegistered, error }) {
      notices.push(pluginRegistered || error);
      await onNotify?.(pluginRegistered);
      return {};
    },
  });
  mkdirSync(dirname(socket), { recursive: true });
  const { connections, close } = await serve(scope, socket, [service]);
  return { socket, notices, connections, close };
}

export function csiDriver(scope, socket, nodeId = 'node-7') {
  const accessibleTopology = { segments: { zone: 'a' } };
  const nodeGetInfo = () => ({ nodeId, maxVolumesPerNode: 16n, accessibleTopology });
  return serve(scope, socket, [implement(NodeService, { nodeGetInfo })]);
}
