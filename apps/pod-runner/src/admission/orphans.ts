import { LABEL, runOf } from '@caulk/cri';
import { CONFIG_ANNOTATION, type Container, fullName, type Pod } from '@caulk/pod-spec';
import { type Container as Listed, ContainerState, PodSandboxState } from '@caulk/proto/cri';
import { seenAtOf } from '@caulk/service';
import * as z from 'zod';
import { ANNOTATION } from '../cri/labels.js';
import { SOURCE } from '../run/record.js';
import type { ListedPod, Listing } from '../runtime/listing.js';

const ports = z.array(z.looseObject({ containerPort: z.int(), name: z.string().optional() }));
const hook = z.looseObject({});

/** A pod in the runtime that has no run. Its spec is as much as its annotations tell. */
export interface Orphan {
  pod: Pod;
  /** The source that it came from. */
  source: string;
  /** Which edit of a manifest with a UID of its own it was made from. */
  revision: string | undefined;
  /** The digest of the manifest for which it was adopted from a kubelet, and got its UID. */
  adoptedFor: string | undefined;
  /** When its manifest was read. */
  seenAt: number;
  /** When its oldest sandbox was made. */
  createdAt: number;
  sandboxIds: string[];
  /** Whether any of it is up. */
  live: boolean;
}

export interface Orphans {
  /** This agent's own, by run number. */
  own: Map<number, Orphan>;
  /** A kubelet's static pods, by full name: the one that is up, or else the newest. */
  kubeletStatic: Map<string, Orphan>;
  /** The names among those of which this agent has a pod up too. */
  doubled: Set<string>;
  /** A kubelet's scheduled pods, by UID. */
  kubeletScheduled: Map<string, Orphan>;
  /** The UIDs of all pods that are up and are not this agent's. */
  foreignUids: string[];
}

export function findOrphans(
  listing: Listing,
  agentId: string,
  hasRun: (run: number, uid: string) => boolean,
): Orphans {
  const found: Orphans = {
    own: new Map(),
    kubeletStatic: new Map(),
    doubled: new Set(),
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
      const orphan = orphanOf(uid, { sandboxes: own, containers: inside });
      if (run !== undefined) {
        found.own.set(run, orphan);
        continue;
      }
      if (orphan.live) found.foreignUids.push(uid);
      if (own.some(({ labels }) => LABEL.agent in labels)) continue;
      if (orphan.source === SOURCE.api) found.kubeletScheduled.set(uid, orphan);
      const name = fullName(orphan.pod);
      const rival = found.kubeletStatic.get(name);
      const lead = rival
        ? Number(orphan.live) - Number(rival.live) || orphan.seenAt - rival.seenAt
        : 1;
      if (orphan.source === SOURCE.manifests && lead > 0) found.kubeletStatic.set(name, orphan);
    }
  }
  for (const { sandboxes } of found.kubeletStatic.size > 0 ? listing.values() : []) {
    for (const { labels, state, metadata } of sandboxes) {
      const name = metadata ? fullName({ metadata }) : '';
      const isUp = state === PodSandboxState.SANDBOX_READY && runOf(agentId, labels) !== undefined;
      if (isUp && found.kubeletStatic.has(name)) found.doubled.add(name);
    }
  }
  found.foreignUids.sort();
  return found;
}

function orphanOf(uid: string, { sandboxes, containers }: ListedPod): Orphan {
  const { name = '', namespace = '' } = sandboxes[0]?.metadata ?? {};
  const oldestFirst = containers.toSorted((a, b) => Number(a.createdAt - b.createdAt));
  const byName = new Map(oldestFirst.map((each) => [each.metadata?.name, containerOf(each)]));
  const grace = Number(oldestFirst.at(-1)?.annotations[ANNOTATION.gracePeriod]);
  const annotations = sandboxes[0]?.annotations ?? {};
  const source = annotations[CONFIG_ANNOTATION.source] ?? '';
  // Without its source, a scheduled pod would be spared from eviction as a static one.
  const marks = source === SOURCE.api && { annotations: { [CONFIG_ANNOTATION.source]: source } };
  const pod: Pod = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, namespace, uid, ...marks },
    spec: {
      containers: [...byName.values()],
      ...(Number.isSafeInteger(grace) && { terminationGracePeriodSeconds: grace }),
    },
  };
  const live =
    sandboxes.some(({ state }) => state === PodSandboxState.SANDBOX_READY) ||
    containers.some(({ state }) => state === ContainerState.CONTAINER_RUNNING);
  return {
    pod,
    source,
    revision: annotations[CONFIG_ANNOTATION.revision],
    adoptedFor: annotations[CONFIG_ANNOTATION.adopted],
    seenAt: seenAtOf(sandboxes),
    createdAt: Math.min(...sandboxes.map(({ createdAt }) => Number(createdAt / 1_000_000n))),
    sandboxIds: sandboxes.map(({ id }) => id),
    live,
  };
}

function containerOf({ metadata, image, annotations }: Listed): Container {
  const preStop = parsed(hook, annotations[ANNOTATION.preStop]);
  return {
    name: metadata?.name ?? '',
    image: image?.image ?? '',
    ports: parsed(ports, annotations[ANNOTATION.ports]) ?? [],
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
