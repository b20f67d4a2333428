import { BusError } from '@caulk/bus';
import { allocate, type ContainerDevices, preStart } from '@caulk/contracts';
import { allContainers, deviceLimits } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { WaitingError } from '../pod/waiting.js';
import { DeviceWait } from './waits.js';
import type { RunState } from './state.js';

/** Work that takes longer goes on in device-manager, and the next request joins it. */
const REQUEST_TIMEOUT_MS = 300_000;

/**
 * A run's devices. device-manager keeps them, and gives the same answer after any restart, but
 * for the containers that are `starting`: those get another device for one that is lost.
 */
export async function allocateDevices(
  scope: Scope,
  state: RunState,
  starting: string[],
): Promise<ContainerDevices[]> {
  const { pluginless = [] } = state.record;
  const containers = allContainers(state.record.pod).map(({ container, kind }) => ({
    name: container.name,
    kind,
    limits: Object.fromEntries(
      Object.entries(deviceLimits(container)).filter(([name]) => !pluginless.includes(name)),
    ),
  }));
  const needsNone = containers.every(
    ({ name, limits }) => !starting.includes(name) || Object.keys(limits).length === 0,
  );
  if (needsNone) return [];
  const options = { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS };
  const reply = await state.context.service.bus
    .request(allocate, { ...state.about, containers, starting }, options)
    .catch(explain);
  if (reply.outcome === 'waiting') throw new DeviceWait(reply.reason, reply.message);
  if (reply.outcome === 'failed') throw new WaitingError('DeviceAllocationFailed', reply.message);
  const before = state.record;
  const slots = before.slots.map((slot) => ({
    ...slot,
    devices: reply.containers.find(({ name }) => name === slot.name)?.devices ?? [],
  }));
  state.update({ slots });
  if (state.record !== before) {
    state.context.onRunChange();
    await state.trySave(scope);
  }
  return reply.containers;
}

/** What a container gets with its devices, once their plugins are ready for its creation. */
export async function prepareDevices(
  scope: Scope,
  state: RunState,
  container: string,
): Promise<ContainerDevices | undefined> {
  const allocation = await allocateDevices(scope, state, [container]);
  const given = allocation.find(({ name }) => name === container);
  if (!given || given.devices.length === 0) return given;
  const options = { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS };
  const reply = await state.context.service.bus
    .request(preStart, { run: state.record.run, container }, options)
    .catch(explain);
  if (reply.outcome === 'ready') return given;
  throw new DeviceWait(reply.reason, reply.message);
}

function explain(error: unknown): never {
  if (!(error instanceof BusError)) throw error;
  if (error.code === 'failed') throw new WaitingError('DeviceAllocationFailed', error.message);
  throw new DeviceWait('DeviceManagerNotReady', `cannot ask for devices: ${error.message}`);
}
