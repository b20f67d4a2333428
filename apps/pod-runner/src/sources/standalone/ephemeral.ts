import { isDeepStrictEqual } from 'node:util';
import { everyContainer, formatPath, isError, readDraft } from '@caulk/pod-spec';
import { slotsOf } from '../../run/record.js';
import type { Runs } from '../../run/runs.js';

const MAX_PER_POD = 50;
const FORBIDDEN = [
  'lifecycle',
  'livenessProbe',
  'ports',
  'readinessProbe',
  'restartPolicy',
  'startupProbe',
];

/** Adds a container to a running pod, for as long as its run lasts. Returns why not, if it does not. */
export function addTo(
  runs: Runs,
  { podUid, container: given }: { podUid: string; container: Record<string, unknown> },
): string | undefined {
  const run = runs.all.find(
    ({ record }) => record.pod.metadata.uid === podUid && record.phase.is === 'running',
  );
  if (!run) return 'the pod is not running';
  const { pod, slots } = run.record;
  const { targetContainerName: target, ...plain } = given;
  // It is held to the rules of any other container.
  const { ephemeralContainers: earlier = [], resources: _resources, ...spec } = pod.spec;
  const { draft, findings } = readDraft(
    { ...pod, spec: { ...spec, containers: [...spec.containers, plain] } },
    true,
  );
  const read = draft?.spec.containers.at(-1);
  const mistake = findings.find(isError);
  if (mistake || !read)
    return `${formatPath(mistake?.path.slice(3) ?? [])}: ${mistake?.message ?? ''}`;
  const forbidden =
    FORBIDDEN.find((field) => field in read) ?? (read.resources?.requests && 'resources');
  if (forbidden) return `${forbidden}: cannot be set for an ephemeral container`;
  const targetContainerName = everyContainer(pod).find(({ container }) => container.name === target)
    ?.container.name;
  if (target && !targetContainerName)
    return `targetContainerName: the pod has no container ${JSON.stringify(target)}`;
  const container = { ...read, ...(targetContainerName && { targetContainerName }) };
  const namesake = earlier.find(({ name }) => name === container.name);
  if (namesake)
    return isDeepStrictEqual(namesake, container)
      ? undefined
      : 'an ephemeral container cannot be changed: choose another name';
  if (earlier.length >= MAX_PER_POD)
    return `the pod has had ${MAX_PER_POD} ephemeral containers: \`caulk restart\` takes them away`;
  const grown = { ...pod, spec: { ...pod.spec, ephemeralContainers: [...earlier, container] } };
  run.state.update({ pod: grown, slots: slotsOf(grown, slots) });
  return undefined;
}
