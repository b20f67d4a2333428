import { BinaryReader } from '@bufbuild/protobuf/wire';
import { Device } from '@caulk/proto/deviceplugin';
import { messageOf, type Scope } from '@caulk/scope';
import { quote } from './errors.js';

export const MAX_LIST_BYTES = 64 * 1024 * 1024;
const MAX_DEVICES = 1_000_000;
/** Decoded between two turns of the event loop, so that a huge list stalls nothing else. */
const SLICE = 1_000;
const DEVICES_FIELD = 1;
const LENGTH_DELIMITED = 2;

export interface DeviceState {
  readonly healthy: boolean;
  readonly numaNodes: readonly number[];
}

export interface DeviceList {
  /** In the plugin's order. */
  readonly devices: ReadonlyMap<string, DeviceState>;
  readonly healthy: number;
  /** What was wrong with the list, whose sound part is in `devices`. */
  readonly fault: string | undefined;
}

/** Reads a ListAndWatchResponse. An empty ID is left out, and a repeated one counts once. */
export async function decodeDeviceList(scope: Scope, bytes: Uint8Array): Promise<DeviceList> {
  const reader = new BinaryReader(bytes);
  const devices = new Map<string, DeviceState>();
  // Most devices are alike, so they share one state.
  const states = new Map<string | boolean, DeviceState>();
  let fault: string | undefined;
  for (let count = 1; reader.pos < reader.len; count++) {
    if (count % SLICE === 0) await scope.sleep(0);
    const device = readDevice(reader);
    if (!device) continue;
    if (device.ID === '') {
      fault ??= 'the list has a device with an empty ID, which is left out: give each an ID';
      continue;
    }
    const earlier = devices.get(device.ID);
    if (earlier) {
      fault ??= `the list has the device ID ${quote(device.ID)} twice, which counts once: make each ID unique`;
    }
    const healthy = device.health === 'Healthy' && earlier?.healthy !== false;
    const nodes = device.topology?.nodes.map(({ ID }) => Number(ID)) ?? [];
    const key = nodes.length === 0 ? healthy : `${String(healthy)} ${nodes.join()}`;
    let state = states.get(key);
    if (!state) {
      // Some plugins pass on the kernel's -1, which means no node.
      state = { healthy, numaNodes: [...new Set(nodes)].filter((node) => node >= 0) };
      states.set(key, state);
    }
    if (devices.set(device.ID, state).size > MAX_DEVICES) {
      throw new Error(`the list has more than ${MAX_DEVICES} devices: list larger units`);
    }
  }
  let healthy = 0;
  for (const state of devices.values()) if (state.healthy) healthy++;
  return { devices, healthy, fault };
}

function readDevice(reader: BinaryReader): Device | undefined {
  try {
    const [field, wireType] = reader.tag();
    if (field !== DEVICES_FIELD) {
      reader.skip(wireType);
      return undefined;
    }
    if ((wireType as number) !== LENGTH_DELIMITED) throw new Error('devices is not a list');
    return Device.decode(reader, reader.uint32());
  } catch (error) {
    throw new Error(
      `the list has the wrong shape (${messageOf(error)}): build the plugin from the published API`,
      { cause: error },
    );
  }
}
