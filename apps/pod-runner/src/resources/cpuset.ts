import { type Pins, pinsSnapshot } from '@caulk/contracts';
import { unlessGone } from '@caulk/cri';
import { isPinning } from '@caulk/node';
import { LinuxContainerResources } from '@caulk/proto/cri';
import { messageOf, retry, type Scope, ScopedMap } from '@caulk/scope';
import type { Cpuset } from '../cri/container.js';
import { pinRequestOf } from '../cri/pinning.js';
import { labelOf } from '../pod/identity.js';
import { DeviceWait } from '../pod/waiting.js';
import {
  NOTHING_OF_ITS_OWN,
  type PodResource,
  type PodRun,
  type ResourceContext,
} from './resource.js';

const BACKOFF = { firstDelayMs: 200, maxDelayMs: 10_000 };

function pinOf(
  state: Pins | undefined,
  { pod }: PodRun,
  name: string,
): Pins['pins'][number] | undefined {
  return state?.pins.find(
    ({ podUid, container }) => podUid === pod.metadata.uid && container === name,
  );
}

function cpusetOf(state: Pins | undefined, run: PodRun, name: string): Cpuset {
  const { cpus = '', memoryNodes = '' } = pinOf(state, run, name) ?? {};
  return { cpusetCpus: cpus || (state?.sharedCpus ?? ''), cpusetMems: memoryNodes };
}

/** Keeps each container on the CPUs and memory nodes that device-manager says it has. */
export function cpuset({ service, runtime }: ResourceContext): PodResource {
  const { bus, config } = service;
  if (!isPinning(config)) return NOTHING_OF_ITS_OWN;
  const runs = new ScopedMap<PodRun, undefined>();
  const pins = bus.follow(service.scope, pinsSnapshot, () => {
    for (const run of runs.keys()) run.wake();
  });

  return {
    ...NOTHING_OF_ITS_OWN,

    async forContainer(scope, run, { container }) {
      // A container of the shared pool must restart even while device-manager is away.
      if (pinRequestOf(config, run.pod, container)) {
        const state = await scope.wait(pins.refresh(), BACKOFF.maxDelayMs, 'device-manager');
        if (!pinOf(state, run, container.name))
          throw new DeviceWait(
            'DeviceManagerNotReady',
            'device-manager has yet to pin the container',
          );
      }
      return { cpuset: cpusetOf(pins.current, run, container.name) };
    },

    async maintain(scope, run) {
      runs.set(scope, run, undefined);
      /** By the container's ID. Each is told once more after its start, as the pool may have changed. */
      let told = new Map<string, string>();
      const wanted = (): [string, Cpuset][] =>
        run.containers
          .filter(({ state }) => state === 'running')
          .map(({ id, name }): [string, Cpuset] => [id, cpusetOf(pins.current, run, name)])
          .filter(([, { cpusetCpus, cpusetMems }]) => cpusetCpus || cpusetMems);
      const due = (): [string, Cpuset][] =>
        wanted().filter(([id, each]) => told.get(id) !== JSON.stringify(each));
      const move = async ({ signal }: Scope): Promise<void> => {
        for (const [containerId, each] of due()) {
          told.delete(containerId);
          const linux = LinuxContainerResources.fromPartial(each);
          await unlessGone(
            runtime.call(
              'updateContainerResources',
              { containerId, linux, annotations: {} },
              { signal },
            ),
          );
          told.set(containerId, JSON.stringify(each));
        }
        told = new Map([...told].filter(([id]) => run.containers.some((each) => each.id === id)));
      };
      let problems: string[] = [];
      service.addProblems(scope, () => problems);
      const onFailure = (error: unknown): void => {
        problems = [
          `pod ${labelOf(run.pod)} cannot be moved to its CPUs: ${messageOf(error)}. Still trying`,
        ];
      };
      for (;;) {
        await run.until(scope, () => due().length > 0);
        await retry(scope, { ...BACKOFF, onFailure }, move);
        problems = [];
      }
    },
  };
}
