import type { Channel, Env } from '@caulk/env';
import { hasStatus, status } from '@caulk/grpc';
import {
  type ContainerAllocateResponse,
  type DevicePluginClient,
  type DevicePluginOptions,
  DevicePluginService,
  type Empty,
} from '@caulk/proto/deviceplugin';
import type { Scope } from '@caulk/scope';
import { type ClientReadableStream, makeGenericClientConstructor, Metadata } from '@grpc/grpc-js';
import { decodeDeviceList, type DeviceList, MAX_LIST_BYTES } from './device-list.js';
import { dial } from './dial.js';
import { causeOf, step } from './errors.js';

const COMPLAINT_HEADER = 'caulk-error-bin';
const COMPLAINT_TIMEOUT_MS = 1_000;

export interface DevicePluginTimeouts {
  pluginDialTimeoutMs: number;
  pluginOptionsTimeoutMs: number;
  preferredAllocationTimeoutMs: number;
  allocateTimeoutMs: number;
  preStartTimeoutMs: number;
}

interface RawListClient extends DevicePluginClient {
  listAndWatchRaw(request: Empty): ClientReadableStream<Buffer>;
}

/** grpc-js would decode a list in one go. This client hands over the bytes. */
const RawListClient = makeGenericClientConstructor(
  {
    ...DevicePluginService,
    listAndWatchRaw: { ...DevicePluginService.listAndWatch, responseDeserialize: (bytes) => bytes },
  },
  'v1beta1.DevicePlugin',
) as unknown as new (
  ...parameters: ConstructorParameters<typeof DevicePluginClient>
) => RawListClient;

/** The host's connection to one device plugin. Every call has a deadline. */
export class DevicePluginConnection {
  readonly options: DevicePluginOptions;
  /** Of the socket that was dialled. */
  readonly incarnation: string | undefined;
  readonly #connection: Channel<RawListClient>;
  readonly #timeouts: DevicePluginTimeouts;

  private constructor(
    connection: Channel<RawListClient>,
    timeouts: DevicePluginTimeouts,
    options: DevicePluginOptions,
    incarnation: string | undefined,
  ) {
    this.#connection = connection;
    this.#timeouts = timeouts;
    this.options = options;
    this.incarnation = incarnation;
  }

  /** Dials and asks for the options. `scope` owns the connection, also if this fails. */
  static async open(
    scope: Scope,
    { sockets }: Env,
    endpoint: string,
    timeouts: DevicePluginTimeouts,
  ): Promise<DevicePluginConnection> {
    const channelOptions = { 'grpc.max_receive_message_length': MAX_LIST_BYTES };
    const connection = sockets.connect(scope, RawListClient, endpoint, { channelOptions });
    await dial(sockets, connection, 'device plugin', timeouts.pluginDialTimeoutMs);
    const incarnation = sockets.incarnation(endpoint);
    const timeoutMs = timeouts.pluginOptionsTimeoutMs;
    const asked = connection.call('getDevicePluginOptions', {}, { timeoutMs });
    const options = await step('failed to get device plugin options', timeoutMs, asked);
    return new DevicePluginConnection(connection, timeouts, options, incarnation);
  }

  get connected(): boolean {
    return this.#connection.connected;
  }

  /** Follows ListAndWatch until it ends, and then says why it did. */
  async watch(scope: Scope, onList: (list: DeviceList) => void): Promise<string> {
    let complaint: string | undefined;
    try {
      await using lists = this.#connection.stream('listAndWatchRaw', {}, { signal: scope.signal });
      for await (const bytes of lists) {
        const list = await decodeDeviceList(scope, bytes);
        scope.throwIfAborted();
        onList(list);
        if (list.fault && list.fault !== complaint) await this.#complain(scope, list.fault);
        complaint = list.fault;
      }
      return 'the plugin ended ListAndWatch: keep that stream open for as long as it runs';
    } catch (error) {
      scope.throwIfAborted();
      const tooLarge =
        hasStatus(error, status.RESOURCE_EXHAUSTED) && error.details.includes('larger than max');
      if (hasStatus(error) && !tooLarge) return `ListAndWatch failed: ${causeOf(error)}`;
      const reason = tooLarge
        ? `the list is over the limit of 64 MiB (${error.details}): list fewer devices, or shorten their IDs`
        : causeOf(error);
      await this.#complain(scope, reason);
      return reason;
    }
  }

  async preferred(
    scope: Scope,
    available: string[],
    mustInclude: string[],
    size: number,
  ): Promise<string[]> {
    const timeoutMs = this.#timeouts.preferredAllocationTimeoutMs;
    const containerRequests = [
      { availableDeviceIDs: available, mustIncludeDeviceIDs: mustInclude, allocationSize: size },
    ];
    const options = { timeoutMs, signal: scope.signal };
    const asked = this.#connection.call('getPreferredAllocation', { containerRequests }, options);
    const reply = await step('GetPreferredAllocation', timeoutMs, asked);
    return reply.containerResponses[0]?.deviceIDs ?? [];
  }

  async allocate(scope: Scope, devicesIds: string[]): Promise<ContainerAllocateResponse> {
    const timeoutMs = this.#timeouts.allocateTimeoutMs;
    const request = { containerRequests: [{ devicesIds }] };
    const asked = this.#connection.call('allocate', request, { timeoutMs, signal: scope.signal });
    const [response] = (await step('Allocate', timeoutMs, asked)).containerResponses;
    const fault = response ? responseFault(response) : 'no container response';
    if (response && !fault) return response;
    const message = `Allocate: the reply has ${fault ?? ''}: fill that in`;
    await this.#complain(scope, message);
    throw new Error(message);
  }

  async preStart(scope: Scope, devicesIds: string[]): Promise<void> {
    const timeoutMs = this.#timeouts.preStartTimeoutMs;
    const options = { timeoutMs, signal: scope.signal };
    const asked = this.#connection.call('preStartContainer', { devicesIds }, options);
    await step('PreStartContainer', timeoutMs, asked);
  }

  /** The API has no way to answer a reply, so the error rides on a call that changes nothing. */
  async #complain(scope: Scope, message: string): Promise<void> {
    const metadata = new Metadata();
    metadata.set(COMPLAINT_HEADER, Buffer.from(message));
    const options = { metadata, timeoutMs: COMPLAINT_TIMEOUT_MS, signal: scope.signal };
    await this.#connection.call('getDevicePluginOptions', {}, options).catch(() => undefined);
  }
}

/** Only what no runtime could act on: the kubelet checks nothing here. */
function responseFault({
  envs,
  mounts,
  devices,
  cdiDevices,
}: ContainerAllocateResponse): string | undefined {
  if ('' in envs) return 'an environment variable with no name';
  if (mounts.some((mount) => !mount.containerPath || !mount.hostPath))
    return 'a mount with no path';
  if (devices.some((device) => !device.hostPath)) return 'a device with no host path';
  return cdiDevices.some(({ name }) => name === '') ? 'a CDI device with no name' : undefined;
}
