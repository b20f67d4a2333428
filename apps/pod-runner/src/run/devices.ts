import { BusError } from '@caulk/bus';
import { allocate, type ContainerDevices, preStart } from '@caulk/contracts';
import { allContainers, deviceLimits } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { WaitingError } from '../waiting.js';
import { DeviceWait } from './holds.js';
import type { RunState } from './state.js';

/** Work that takes longer goes on in device-manager, and the next request joins it. */
const REQUEST_TIMEOUT_MS = 300_000;

/** A run's devices. device-manager keeps them, and gives the same answer after any restart. */
export class RunDevices {
  readonly #state: RunState;
  #allocation: ContainerDevices[] | undefined;

  constructor(state: RunState) {
    this.#state = state;
  }

  async allocate(scope: Scope): Promise<ContainerDevices[]> {
    if (this.#allocation) return this.#allocation;
    const state = this.#state;
    const { pluginless = [] } = state.record;
    const containers = allContainers(state.record.pod).map(({ container, kind }) => ({
      name: container.name,
      kind,
      limits: Object.fromEntries(
        Object.entries(deviceLimits(container)).filter(([name]) => !pluginless.includes(name)),
      ),
    }));
    if (containers.every(({ limits }) => Object.keys(limits).length === 0)) return [];
    const options = { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS };
    const reply = await state.context.service.bus
      .request(allocate, { ...state.about, containers }, options)
      .catch(explain);
    if (reply.outcome === 'waiting') throw new DeviceWait(reply.reason, reply.message);
    if (reply.outcome === 'failed') throw new WaitingError('DeviceAllocationFailed', reply.message);
    const slots = state.record.slots.map((slot) => ({
      ...slot,
      devices: reply.containers.find(({ name }) => name === slot.name)?.devices ?? [],
    }));
    state.update({ slots });
    state.context.onRunChange();
    await state.trySave(scope);
    return (this.#allocation = reply.containers);
  }

  /** What a container gets with its devices, once their plugins are ready for its creation. */
  async prepare(scope: Scope, container: string): Promise<ContainerDevices | undefined> {
    const given = (await this.allocate(scope)).find(({ name }) => name === container);
    if (!given || given.devices.length === 0) return given;
    const { context, record } = this.#state;
    const options = { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS };
    const reply = await context.service.bus
      .request(preStart, { run: record.run, container }, options)
      .catch(explain);
    if (reply.outcome === 'ready') return given;
    // device-manager may have lost the allocation with its checkpoint.
    this.#allocation = undefined;
    throw new DeviceWait(reply.reason, reply.message);
  }
}

function explain(error: unknown): never {
  if (!(error instanceof BusError)) throw error;
  if (error.code === 'failed') throw new WaitingError('DeviceAllocationFailed', error.message);
  throw new DeviceWait('DeviceManagerNotReady', `cannot ask for devices: ${error.message}`);
}
