import { basename, join } from 'node:path';
import { LABEL, runOf } from '@caulk/cri';
import { CONFIG_ANNOTATION, type Container, fullName, type Pod } from '@caulk/pod-spec';
import { type Container as Listed, ContainerState, PodSandboxState } from '@caulk/proto/cri';
import type { Service } from '@caulk/service';
import * as z from 'zod';
import { SOURCE } from '../run/record.js';
import type { ListedPod, Listing } from '../runtime/listing.js';

const GRACE_PERIOD = 'io.kubernetes.pod.terminationGracePeriod';
const PRE_STOP = 'io.kubernetes.container.preStopHandler';
const PORTS = 'io.kubernetes.container.ports';

const ports = z.array(z.looseObject({ containerPort: z.int(), name: z.string().optional() }));
const hook = z.looseObject({});

/** A pod in the runtime that has no run. Its spec is as much as its annotations tell. */
export interface Stray {
  pod: Pod;
  /** The source that it came from. */
  source: string;
  sandboxIds: string[];
  /** Whether any of it is up. */
  live: boolean;
}

export interface Strays {
  /** This agent's own, by run number. */
  orphans: Map<number, Stray>;
  /** A kubelet's static pods, by full name. */
  kubeletPods: Map<string, Stray>;
  /** A kubelet's scheduled pods, by UID. */
  kubeletScheduled: Map<string, Stray>;
  /** The UIDs of all pods that are up and are not this agent's. */
  foreignUids: string[];
}

export function findStrays(
  listing: Listing,
  agentId: string,
  hasRun: (run: number, uid: string) => boolean,
): Strays {
  const strays: Strays = {
    orphans: new Map(),
    kubeletPods: new Map(),
    kubeletScheduled: new Map(),
    foreignUids: [],
  };
  for (const [uid, { sandboxes, containers }] of listing) {
    const runs = new Set(sandboxes.map(({ labels }) => runOf(agentId, labels)));
    for (const run of runs) {
      if (run !== undefined && hasRun(run, uid)) continue;
      const own = sandboxes.filter(({ labels }) => runOf(agentId, labels) === run);
      const inside = containers.filter(({ podSandboxId }) =>
        own.some(({ id }) => id === podSandboxId),
      );
      const stray = strayOf(uid, { sandboxes: own, containers: inside });
      if (run !== undefined) {
        strays.orphans.set(run, stray);
        continue;
      }
      if (stray.live) strays.foreignUids.push(uid);
      if (own.some(({ labels }) => LABEL.agent in labels)) continue;
      if (stray.source === SOURCE.api) strays.kubeletScheduled.set(uid, stray);
      const name = fullName(stray.pod);
      if (stray.source === SOURCE.manifests && !strays.kubeletPods.get(name)?.live) {
        strays.kubeletPods.set(name, stray);
      }
    }
  }
  strays.foreignUids.sort();
  return strays;
}

/** Only a kubelet that used this root directory is known to have stopped: Caulk holds it now. */
export function isLeftIn({ env, config }: Service, { pod }: Stray): boolean {
  const { uid } = pod.metadata;
  const isPlainName = uid === basename(uid) && !uid.startsWith('.');
  return isPlainName && env.disk.now.kindOf(join(config.rootDir, 'pods', uid)) !== undefined;
}

function strayOf(uid: string, { sandboxes, containers }: ListedPod): Stray {
  const { name = '', namespace = '' } = sandboxes[0]?.metadata ?? {};
  const oldestFirst = containers.toSorted((a, b) => Number(a.createdAt - b.createdAt));
  const byName = new Map(oldestFirst.map((each) => [each.metadata?.name, containerOf(each)]));
  const grace = Number(oldestFirst.at(-1)?.annotations[GRACE_PERIOD]);
  const pod: Pod = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, namespace, uid },
    spec: {
      containers: [...byName.values()],
      ...(Number.isSafeInteger(grace) && { terminationGracePeriodSeconds: grace }),
    },
  };
  const live =
    sandboxes.some(({ state }) => state === PodSandboxState.SANDBOX_READY) ||
    containers.some(({ state }) => state === ContainerState.CONTAINER_RUNNING);
  const source = sandboxes[0]?.annotations[CONFIG_ANNOTATION.source] ?? '';
  return { pod, source, sandboxIds: sandboxes.map(({ id }) => id), live };
}

function containerOf({ metadata, image, annotations }: Listed): Container {
  const preStop = parsed(hook, annotations[PRE_STOP]);
  return {
    name: metadata?.name ?? '',
    image: image?.image ?? '',
    ports: parsed(ports, annotations[PORTS]) ?? [],
    ...(preStop && { lifecycle: { preStop } }),
  };
}

function parsed<T>(schema: z.ZodType<T>, json: string | undefined): T | undefined {
  try {
    return json === undefined ? undefined : schema.parse(JSON.parse(json));
  } catch {
    // The container can be stopped without it.
    return undefined;
  }
}

/** The annotations do not say which containers are sidecars, or which network a pod is on. */
export function withLayoutOf(model: Pod, { spec, ...pod }: Pod): Pod {
  const found = (name: string): Container | undefined =>
    spec.containers.find((container) => container.name === name);
  const initContainers = (model.spec.initContainers ?? []).flatMap(({ name, restartPolicy }) => {
    const container = found(name);
    return container ? [{ ...container, ...(restartPolicy && { restartPolicy }) }] : [];
  });
  const containers = spec.containers.filter(
    ({ name }) => !initContainers.some((container) => container.name === name),
  );
  const layout = { containers, ...(initContainers.length > 0 && { initContainers }) };
  return { ...pod, spec: { ...spec, ...layout, hostNetwork: model.spec.hostNetwork ?? false } };
}
