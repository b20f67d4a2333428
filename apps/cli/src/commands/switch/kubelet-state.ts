import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import {
  allContainers,
  CONFIG_ANNOTATION,
  containerStatusesOf,
  hasFinished,
  type Pod,
} from '@caulk/pod-spec';
import { fnv1a } from '@caulk/state-file';

const FILES = ['allocated_pods_state', 'actuated_pods_state'];

/** What its containers have in force, which a resize that waits has not changed. */
function resourcesOf(pod: Pod): Record<string, object> {
  const statuses = containerStatusesOf(pod);
  return Object.fromEntries(
    allContainers(pod).map(({ container: { name, resources } }) => {
      const inForce = statuses.find((each) => each.name === name)?.resources;
      const requests = { ...resources?.requests, ...inForce?.requests };
      return [
        name,
        { ...resources, requests, limits: { ...resources?.limits, ...inForce?.limits } },
      ];
    }),
  );
}

function entriesIn(content: Buffer | undefined): object {
  try {
    const { data } = JSON.parse(String(content)) as { data: string };
    return (JSON.parse(data) as { entries?: object }).entries ?? {};
  } catch {
    // There is none, or the kubelet could not have used it either.
    return {};
  }
}

/**
 * Tells the kubelet what was started or resized while it was away. It takes any difference from
 * its files for a resize, and restarts a container whose `resizePolicy` asks for that.
 */
export async function recordResources(rootDir: string, pods: readonly Pod[]): Promise<void> {
  const known = pods.flatMap((pod): [string, object][] => {
    const { uid, annotations = {} } = pod.metadata;
    // A static pod's UID is in its mirror.
    const key = annotations[CONFIG_ANNOTATION.mirror] ?? uid;
    return hasFinished(pod) ? [] : [[key, { ContainerResources: resourcesOf(pod) }]];
  });
  for (const path of known.length > 0 ? FILES.map((name) => join(rootDir, name)) : []) {
    const entries = { ...entriesIn(await realEnv.disk.read(path)), ...Object.fromEntries(known) };
    const data = JSON.stringify({ entries });
    await realEnv.disk.replace(path, JSON.stringify({ data, checksum: fnv1a(`(string)${data}`) }));
  }
}
