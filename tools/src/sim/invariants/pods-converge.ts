import { podsSnapshot, type PodView, terminationsSnapshot } from '@caulk/contracts';
import { RESOURCES } from '../actors/device-plugin.js';
import { FOREVER } from '../actors/runtime/behaviour.js';
import { nameOf, type Sandbox } from '../actors/runtime/state.js';
import { volumeKind } from '../cluster/catalogue.js';
import { PINNED_CPU, type PodSpec, SPEC_LABEL } from '../pod-specs.js';
import type { World } from '../world.js';
import type { Invariant } from './invariant.js';

/** For a restart, on top of its back-off. */
const RESTART_SLACK_MS = 30_000;

/** Each wanted pod runs, has finished or waits for what another holds, and its status says so. */
export const podsConverge: Invariant = {
  name: 'pods-converge',
  watch: (world) => ({
    async unsettled() {
      const { manifests, runtime } = world;
      const { pods, draining } = await (await world.bus).fetch(podsSnapshot);
      const { terminations } = await (await world.bus).fetch(terminationsSnapshot);
      const idOf = ({ pod }: PodView): string =>
        pod.metadata.labels?.[SPEC_LABEL] ?? pod.metadata.name;
      const wanted = [...manifests.wanted.values()];
      return [
        ...(draining || manifests.drain ? ['the node is draining'] : []),
        // A run that has lost its record does not know of a stop that goes on.
        ...terminations
          .filter(({ target }) => target.kind === 'sandbox')
          .map(({ pod }) => `pod-killer still stops ${pod.name}`),
        ...[...runtime.sandboxes.values()]
          .filter((sandbox) => !manifests.isWanted(manifests.specOf(sandbox)))
          .map((sandbox) => `${nameOf(sandbox)} is not wanted, and is in the runtime`),
        ...pods
          .filter((view) => !wanted.some(({ id }) => id === idOf(view)))
          .map((view) => `${idOf(view)} is not wanted, and is listed: ${describe(view)}`),
        ...wanted.flatMap((spec) => {
          const [view, ...others] = pods.filter((each) => idOf(each) === spec.id);
          if (!view || others.length > 0)
            return `${spec.id} is listed ${others.length + (view ? 1 : 0)} times`;
          const fault = faultOf(world, spec, view);
          return fault === undefined ? [] : `${spec.id} ${fault}: ${describe(view)}`;
        }),
      ];
    },
  }),
};

function describe({ run, waiting, stopping, pod }: PodView): string {
  const { phase, reason, containerStatuses, initContainerStatuses } = pod.status ?? {};
  const states = [...(initContainerStatuses ?? []), ...(containerStatuses ?? [])].map(
    ({ state }) => state,
  );
  return JSON.stringify({ run, phase, reason, waiting, stopping, states });
}

function faultOf(
  world: World,
  spec: PodSpec,
  { stopping, pod: { status } }: PodView,
): string | undefined {
  const sandbox = sandboxOf(world, spec);
  if (stopping) return 'still stops';
  if (status?.reason === 'Evicted') return 'was evicted, and has no successor';
  if (status?.phase === 'Succeeded' || status?.phase === 'Failed') {
    const mayEnd =
      spec.restartPolicy === 'Never' ||
      (spec.restartPolicy === 'OnFailure' && status.phase === 'Succeeded');
    if (!mayEnd) return 'has ended against its restart policy';
    return sandbox && 'has ended, and has a sandbox';
  }
  if (!sandbox) {
    const waits = [lacksDevices, lacksPort, lacksVolume, lacksCpus].some((lacks) =>
      lacks(world, spec),
    );
    return waits ? undefined : 'has no sandbox';
  }
  if (status?.phase !== 'Running') return 'is not Running';
  const all = [...world.runtime.containers.values()].filter(
    (each) => world.manifests.specOf(each.sandbox) === spec,
  );
  const statuses = [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])];
  let busy = false;
  for (const { name, kind, behaviour } of spec.containers.filter(({ kind }) => kind !== 'init')) {
    const last = all.findLast((each) => each.name === name);
    const shown = statuses.find((each) => each.name === name);
    if (!last) return `has no container ${name}`;
    if (shown?.containerID !== `containerd://${last.id}`)
      return `shows another container as ${name}`;
    const isOver =
      spec.restartPolicy === 'Never' || (spec.restartPolicy === 'OnFailure' && last.exitCode === 0);
    if (last.exitedAt !== undefined && kind === 'app' && isOver) continue;
    // A resize that was taken back shows no trace of the stop that it began.
    const graceEndsAt = (last.firstSignalAt ?? -Infinity) + spec.graceSeconds * 1000;
    if (last.behaviour && world.now <= graceEndsAt) return `still stops its container ${name}`;
    busy ||= kind === 'app';
    if (behaviour.runSeconds >= FOREVER) {
      if (!last.behaviour || !shown.ready) return `has a container ${name} that is not ready`;
      const links = [...world.kernel.files.walk(world.config.containerLogsDir)];
      if (!links.some((link) => link.includes(last.id))) return `has no link to the log of ${name}`;
    } else if (
      world.now - (last.exitedAt ?? world.now) >
      world.config.maxContainerRestartPeriodMs + RESTART_SLACK_MS
    ) {
      return `does not restart its container ${name}`;
    }
  }
  return busy ? undefined : 'has done its work, and has not ended';
}

function sandboxOf({ runtime, manifests }: World, spec: PodSpec): Sandbox | undefined {
  return [...runtime.sandboxes.values()].find(
    (sandbox) => sandbox.ip !== undefined && manifests.specOf(sandbox) === spec,
  );
}

function lacksDevices(world: World, spec: PodSpec): boolean {
  const users = [...world.manifests.wanted.values()].filter(
    (each) => each === spec || sandboxOf(world, each),
  );
  return RESOURCES.some(({ name, devices }) => {
    const needOf = ({ containers }: PodSpec): number =>
      Math.max(
        ...containers.map((each) => (each.devices?.resource === name ? each.devices.count : 0)),
      );
    return needOf(spec) > 0 && users.reduce((sum, each) => sum + needOf(each), 0) > devices.length;
  });
}

/** A pod that waits for devices may hold its port meanwhile. */
function lacksPort(world: World, spec: PodSpec): boolean {
  return [...world.manifests.wanted.values()].some(
    (other) =>
      other !== spec &&
      other.hostPort !== undefined &&
      other.hostPort === spec.hostPort &&
      (sandboxOf(world, other) !== undefined || lacksDevices(world, other)),
  );
}

/** A pod that waits for anything else may hold its request meanwhile. One of the four CPUs is reserved. */
function lacksCpus({ manifests }: World, spec: PodSpec): boolean {
  const needOf = ({ pinned, containers }: PodSpec): number => {
    const sumOf = (init: boolean): number =>
      containers.reduce(
        (sum, { name, kind }) => sum + ((kind === 'init') === init ? (PINNED_CPU[name] ?? 0) : 0),
        0,
      );
    return pinned ? Math.max(sumOf(true), sumOf(false)) : 0;
  };
  return (
    needOf(spec) > 0 &&
    [...manifests.wanted.values()].reduce((sum, each) => sum + needOf(each), 0) > 3_000
  );
}

function lacksVolume(world: World, spec: PodSpec): boolean {
  const exclusive = ({ scheduled }: PodSpec): string[] =>
    (scheduled?.volumes ?? []).flatMap(({ name }) =>
      volumeKind(name).accessMode === 'ReadWriteOncePod' ? name : [],
    );
  return [...world.manifests.wanted.values()].some(
    (other) =>
      sandboxOf(world, other) && exclusive(other).some((name) => exclusive(spec).includes(name)),
  );
}
