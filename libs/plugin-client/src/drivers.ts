import { connect } from '@caulk/grpc';
import { NO_DEADLINE, type Scope } from '@caulk/scope';
import { Client, connectivityState } from '@grpc/grpc-js';
import { dial } from './dial.js';
import { step } from './errors.js';

const MAX_NODE_INFO_BYTES = 64 * 1024;
const REDIAL_ROUND_MS = 1_000;
const FIRST_PAUSE_MS = 100;
const LAST_PAUSE_MS = 5_000;

export interface CsiNodeInfo {
  nodeId: string;
  maxVolumes: number;
  topology: Record<string, string>;
}

export async function getCsiNodeInfo(
  parent: Scope,
  endpoint: string,
  timeouts: { pluginDialTimeoutMs: number; csiNodeInfoTimeoutMs: number },
): Promise<CsiNodeInfo> {
  // Most nodes have no CSI driver, and need not load its types.
  const { NodeClient } = await import('@caulk/proto/csi');
  const channelOptions = { 'grpc.max_receive_message_length': MAX_NODE_INFO_BYTES };
  await using connection = connect(parent, NodeClient, endpoint, { channelOptions });
  await dial(connection, 'the CSI driver', timeouts.pluginDialTimeoutMs);
  const timeoutMs = timeouts.csiNodeInfoTimeoutMs;
  const info = await step(
    'NodeGetInfo',
    timeoutMs,
    connection.call('nodeGetInfo', {}, { timeoutMs }),
  );
  if (info.nodeId === '') {
    throw new Error(
      "NodeGetInfo: the node ID is empty: answer with this node's ID in the storage system",
    );
  }
  const topology = info.accessibleTopology?.segments ?? {};
  return { nodeId: info.nodeId, maxVolumes: Math.max(0, Number(info.maxVolumesPerNode)), topology };
}

/** Keeps one channel to a DRA plugin up until `owner` closes, and says when it comes and goes. */
export function keepDraChannel(
  owner: Scope,
  endpoint: string,
  onChange: (connected: boolean) => void,
): void {
  let newest: Client | undefined;
  class WatchedClient extends Client {
    constructor(...parameters: ConstructorParameters<typeof Client>) {
      super(...parameters);
      // eslint-disable-next-line @typescript-eslint/no-this-alias -- only the client has the channel whose loss is awaited
      newest = this;
    }
  }
  const connection = connect(owner, WatchedClient, endpoint);
  const lost = (): Promise<unknown> =>
    new Promise((resolve) => {
      newest?.getChannel().watchConnectivityState(connectivityState.READY, Infinity, resolve);
    });
  owner.task('dra-channel', endpoint, async (scope) => {
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 2, LAST_PAUSE_MS)) {
      await connection.ready({ timeoutMs: REDIAL_ROUND_MS }).catch(() => undefined);
      if (connection.connected) {
        pauseMs = FIRST_PAUSE_MS;
        onChange(true);
        await scope.wait(lost(), NO_DEADLINE);
        onChange(false);
      }
      await scope.sleep(pauseMs);
    }
  });
}
