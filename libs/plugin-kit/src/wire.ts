import { type ContainerAllocateResponse, ListAndWatchResponse } from '@caulk/proto/deviceplugin';
import type { Allocation, Device } from './types.js';

const MAX_LIST_BYTES = 64 * 1024 * 1024;

/** Checks a list, and encodes it once for all streams. */
export function encodeList(given: readonly (Device | string)[]): Buffer {
  const seen = new Set<string>();
  const devices = given.map((each) => {
    const { id, healthy = true, numaNodes = [] } = typeof each === 'string' ? { id: each } : each;
    if (!id) throw new Error('a device has an empty ID: give each an ID');
    if (seen.has(id)) {
      throw new Error(`the device ID ${JSON.stringify(id)} is listed twice: make each ID unique`);
    }
    seen.add(id);
    const nodes = numaNodes.map((node) => ({ ID: BigInt(node) }));
    const topology = nodes.length > 0 ? { nodes } : undefined;
    return { ID: id, health: healthy ? 'Healthy' : 'Unhealthy', topology };
  });
  const bytes = ListAndWatchResponse.encode({ devices }).finish();
  if (bytes.length > MAX_LIST_BYTES) {
    throw new Error(
      `the list has ${bytes.length} bytes, and the limit is 64 MiB: list fewer devices, or shorten their IDs`,
    );
  }
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

export function toResponse(allocation: Allocation = {}): ContainerAllocateResponse {
  const {
    envs = {},
    mounts = [],
    deviceNodes = [],
    annotations = {},
    cdiDevices = [],
  } = allocation;
  return {
    envs,
    annotations,
    mounts: mounts.map(({ hostPath, containerPath = hostPath, readOnly = false }) => {
      return { hostPath, containerPath, readOnly };
    }),
    devices: deviceNodes.map(({ hostPath, containerPath = hostPath, permissions = 'rw' }) => {
      return { hostPath, containerPath, permissions };
    }),
    cdiDevices: cdiDevices.map((name) => ({ name })),
  };
}
