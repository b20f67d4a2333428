import { implement, type Implementation } from '@caulk/grpc';
import { DevicePluginService } from '@caulk/proto/deviceplugin';
import { NO_DEADLINE, ScopedMap, Wakeup } from '@caulk/scope';
import type { Device, DevicePluginOptions, Tally } from './types.js';
import { encodeList, toResponse } from './wire.js';

/** Where Caulk says what was wrong with a list. */
const COMPLAINT_HEADER = 'caulk-error-bin';

const ENCODED_LISTS = {
  ...DevicePluginService,
  listAndWatch: { ...DevicePluginService.listAndWatch, responseSerialize: (list: Buffer) => list },
};

/** The DevicePlugin service. It outlives the socket, which may be made anew many times. */
export class DeviceService {
  readonly #streams: ScopedMap<Wakeup, undefined>;
  #accepted = 0;
  #list: Buffer;
  readonly implementation: Implementation;

  constructor(options: DevicePluginOptions, onStream: () => void, onError: (error: Error) => void) {
    const { allocate, prefer, preStart } = options;
    this.#list = encodeList(options.devices);
    this.#streams = new ScopedMap(onStream);
    this.implementation = implement(ENCODED_LISTS, {
      getDevicePluginOptions: (_request, { metadata }) => {
        for (const complaint of metadata.get(COMPLAINT_HEADER))
          onError(new Error(String(complaint)));
        return { preStartRequired: !!preStart, getPreferredAllocationAvailable: !!prefer };
      },
      listAndWatch: async (_request, { scope, send }) => {
        const changed = new Wakeup();
        this.#accepted++;
        this.#streams.set(scope, changed, undefined);
        // A slow host gets the newest list, never a backlog.
        for (;;) {
          await send(this.#list);
          await changed.wait(scope, NO_DEADLINE);
        }
      },
      getPreferredAllocation: async ({ containerRequests }, { scope }) => {
        const containerResponses = [];
        for (const request of containerRequests) {
          const preference = {
            available: request.availableDeviceIDs,
            mustInclude: request.mustIncludeDeviceIDs,
            size: request.allocationSize,
          };
          containerResponses.push({ deviceIDs: (await prefer?.(preference, scope)) ?? [] });
        }
        return { containerResponses };
      },
      allocate: async ({ containerRequests }, { scope }) => {
        const containerResponses = [];
        for (const { devicesIds } of containerRequests) {
          containerResponses.push(toResponse(await allocate?.(devicesIds, scope)));
        }
        return { containerResponses };
      },
      preStartContainer: async ({ devicesIds }, { scope }) => {
        await preStart?.(devicesIds, scope);
        return {};
      },
    });
  }

  get streams(): Tally {
    return { accepted: this.#accepted, open: this.#streams.size };
  }

  setDevices(devices: readonly (Device | string)[]): void {
    this.#list = encodeList(devices);
    for (const changed of this.#streams.keys()) changed.notify();
  }
}
