import type { Env } from '@caulk/env';
import type * as Csi from '@caulk/proto/csi';
import { backoffMs, type Scope } from '@caulk/scope';
import { Client } from '@grpc/grpc-js';
import { dial } from './dial.js';
import { step } from './errors.js';

const MAX_NODE_INFO_BYTES = 64 * 1024;
const REDIAL_ROUND_MS = 1_000;
const REDIAL = { firstDelayMs: 100, maxDelayMs: 5_000 };

let csiTypes: Promise<typeof Csi> | undefined;

/** Most nodes have no CSI driver, and need not load its types. The simulation loads them first. */
export function loadCsiTypes(): Promise<typeof Csi> {
  return (csiTypes ??= import('@caulk/proto/csi'));
}

export interface CsiNodeInfo {
  nodeId: string;
  maxVolumes: number;
  topology: Record<string, string>;
}

export async function getCsiNodeInfo(
  parent: Scope,
  { sockets }: Env,
  endpoint: string,
  timeouts: { pluginDialTimeoutMs: number; csiNodeInfoTimeoutMs: number },
): Promise<CsiNodeInfo> {
  const { NodeClient } = await loadCsiTypes();
  const channelOptions = { 'grpc.max_receive_message_length': MAX_NODE_INFO_BYTES };
  await using connection = sockets.connect(parent, NodeClient, endpoint, { channelOptions });
  await dial(sockets, connection, 'the CSI driver', timeouts.pluginDialTimeoutMs);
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
  { sockets }: Env,
  endpoint: string,
  onChange: (connected: boolean) => void,
): void {
  const connection = sockets.connect(owner, Client, endpoint);
  owner.task('dra-channel', endpoint, async (scope) => {
    for (let failures = 1; ; failures++) {
      await connection.ready({ timeoutMs: REDIAL_ROUND_MS }).catch(() => undefined);
      if (connection.connected) {
        failures = 1;
        onChange(true);
        await connection.disconnected();
        onChange(false);
      }
      await scope.sleep(backoffMs(REDIAL, failures));
    }
  });
}
