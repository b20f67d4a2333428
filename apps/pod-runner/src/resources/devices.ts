import { BusError } from '@caulk/bus';
import { allocate, type ContainerDevices, preStart } from '@caulk/contracts';
import { bootTimeOf } from '@caulk/env';
import { allContainers, deviceLimits } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { cdiNamesOf } from '../cri/container.js';
import { pinRequestOf } from '../cri/pinning.js';
import { identityOf } from '../pod/identity.js';
import { DeviceWait, WaitingError } from '../pod/waiting.js';
import { askWhyNoCdi } from '../runtime/features.js';
import {
  NOTHING_OF_ITS_OWN,
  type PodResource,
  type PodRun,
  type ResourceContext,
} from './resource.js';

/** Work that takes longer goes on in device-manager, and the next request joins it. */
const REQUEST_TIMEOUT_MS = 300_000;

/**
 * Devices, and in the same decision pinned CPUs and memory. device-manager keeps them, and frees
 * those of a run that has left the `runs` snapshot.
 */
export function devices({ service, runtime }: ResourceContext): PodResource {
  return {
    ...NOTHING_OF_ITS_OWN,

    async prepare(scope, run) {
      if (run.readySandbox) return;
      const names = allContainers(run.pod).map(({ container }) => container.name);
      await allocateDevices(scope, service, run, names);
    },

    async forContainer(scope, run, { container: { name } }) {
      const given = (await allocateDevices(scope, service, run, [name])).find(
        (each) => each.name === name,
      );
      if (!given?.devices.length) return { devices: given };
      const cdiNames = cdiNamesOf(given);
      const why = cdiNames.length > 0 && (await askWhyNoCdi(scope, runtime));
      if (why) throw new Error(`cannot add ${cdiNames.join(', ')}: ${why}`);
      const options = { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS };
      const reply = await service.bus
        .request(preStart, { run: run.run, container: name }, options)
        .catch(explain);
      if (reply.outcome === 'ready') return { devices: given };
      throw new DeviceWait(reply.reason, reply.message);
    },
  };
}

/** The answer is always the same, but a container that is `starting` has a lost device replaced. */
async function allocateDevices(
  scope: Scope,
  { bus, env, config }: Service,
  run: PodRun,
  starting: string[],
): Promise<ContainerDevices[]> {
  const containers = allContainers(run.pod).map(({ container, kind }) => ({
    name: container.name,
    kind,
    pin: run.finishedInits.includes(container.name)
      ? undefined
      : pinRequestOf(config, run.pod, container),
    limits: Object.fromEntries(
      Object.entries(deviceLimits(container)).filter(([name]) => !run.pluginless.includes(name)),
    ),
  }));
  const needsNone = containers.every(
    ({ name, limits, pin }) =>
      !starting.includes(name) || (!pin && Object.keys(limits).length === 0),
  );
  if (needsNone) return [];
  const bootTime = bootTimeOf(env);
  const askedAt = bootTime && env.clock.now() - bootTime;
  const request = { run: run.run, pod: identityOf(run.pod), containers, starting, askedAt };
  const options = { signal: scope.signal, timeoutMs: REQUEST_TIMEOUT_MS };
  const reply = await bus.request(allocate, request, options).catch(explain);
  if (reply.outcome === 'waiting') throw new DeviceWait(reply.reason, reply.message);
  if (reply.outcome === 'failed') throw new WaitingError('DeviceAllocationFailed', reply.message);
  await run.noteDevices(scope, reply.containers);
  return reply.containers;
}

function explain(error: unknown): never {
  if (!(error instanceof BusError)) throw error;
  if (error.code === 'failed') throw new WaitingError('DeviceAllocationFailed', error.message);
  throw new DeviceWait('DeviceManagerNotReady', `cannot ask for devices: ${error.message}`);
}
