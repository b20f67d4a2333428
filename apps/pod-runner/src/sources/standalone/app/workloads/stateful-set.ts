import type { Pod } from '@caulk/pod-spec';
import {
  claimsOf,
  ordinalsOf,
  POD_INDEX_LABEL,
  POD_NAME_LABEL,
  type StatefulSet,
} from '@caulk/pod-spec/objects';
import { revisionOf } from './make.js';
import {
  availableAt,
  fresh,
  isUpToDate,
  nextOf,
  type Owned,
  type Plan,
  provenAt,
  type Scene,
} from './scene.js';

const ordinalOf = ({ pod }: Owned): number => Number(pod.metadata.labels?.[POD_INDEX_LABEL]);
const isReady = ({ readySince }: Owned): boolean => readySince !== undefined;

function podAt(set: StatefulSet, ordinal: number, revision: string, scene: Scene): Pod {
  const { template, serviceName, volumeClaimTemplates = [] } = set.spec;
  const name = `${set.metadata.name}-${ordinal}`;
  const claims = claimsOf(set, ordinal);
  const volumes = template.spec.volumes?.map((volume) => {
    const claim =
      claims[volumeClaimTemplates.findIndex(({ metadata }) => metadata.name === volume.name)];
    return claim
      ? { name: volume.name, persistentVolumeClaim: { claimName: claim.metadata.name } }
      : volume;
  });
  const spec = {
    ...template.spec,
    hostname: name,
    ...(serviceName && { subdomain: serviceName }),
    ...(volumes && { volumes }),
  };
  const labels = {
    'controller-revision-hash': `${set.metadata.name}-${revision}`,
    [POD_NAME_LABEL]: name,
    [POD_INDEX_LABEL]: String(ordinal),
  };
  return scene.make({ name, revision, template: { ...template, spec }, labels });
}

export function planStatefulSet(set: StatefulSet, scene: Scene): Plan {
  const { template, serviceName = '', volumeClaimTemplates = [], updateStrategy } = set.spec;
  const { now, record } = scene;
  const revision = revisionOf(
    template,
    record,
    serviceName,
    ...volumeClaimTemplates.map(({ metadata }) => metadata.name),
  );
  const minReadyMs = (set.spec.minReadySeconds ?? 0) * 1000;
  const isAvailable = (pod: Owned): boolean => availableAt(pod, minReadyMs, now) <= now;
  const inOrder = set.spec.podManagementPolicy === 'OrderedReady';
  const ordinals = ordinalsOf(set);
  const make = (ordinal: number): Owned => fresh(podAt(set, ordinal, revision, scene), revision);

  const members: Owned[] = [];
  for (const ordinal of ordinals) {
    const existing = scene.pods.findLast((each) => ordinalOf(each) === ordinal);
    if (existing ?? (!inOrder || members.every(isAvailable)))
      members.push(existing ?? make(ordinal));
  }
  const surplus = scene.pods
    .filter((each) => !ordinals.includes(ordinalOf(each)))
    .sort((a, b) => ordinalOf(a) - ordinalOf(b));
  const lingering = inOrder ? surplus.slice(0, scene.isLeaving ? undefined : -1) : [];

  const firstUpdated = (ordinals[0] ?? 0) + (updateStrategy.rollingUpdate?.partition ?? 0);
  const isCurrent = (pod: Owned): boolean =>
    isUpToDate(pod, revision, scene, updateStrategy.type === 'OnDelete');
  const outdated = members.filter((each) => !isCurrent(each) && ordinalOf(each) >= firstUpdated);
  const proofs = outdated.length > 0 ? members.map((pod) => provenAt(pod, minReadyMs, now)) : [];
  const isSteady = (pod: Owned): boolean => provenAt(pod, minReadyMs, now) <= now;
  // A broken pod goes first, so that a mended or reverted template needs no help.
  const next =
    outdated.findLast((each) => !isSteady(each)) ??
    (members.every(isSteady) ? outdated.at(-1) : undefined);
  if (next && members.filter(isCurrent).every(isSteady)) {
    const successor = make(ordinalOf(next));
    if (!next.hasBegun || scene.couldStart(successor.pod))
      members[members.indexOf(next)] = successor;
  }

  const pods = [...members, ...lingering];
  const updated = pods.filter((each) => each.revision === revision);
  const currentRevision = pods.find((each) => each.revision !== revision)?.revision ?? revision;
  const status = {
    replicas: pods.length,
    readyReplicas: pods.filter(isReady).length,
    availableReplicas: pods.filter(isAvailable).length,
    updatedReplicas: updated.length,
    currentReplicas: pods.filter((each) => each.revision === currentRevision).length,
    currentRevision: `${set.metadata.name}-${currentRevision}`,
    updateRevision: `${set.metadata.name}-${revision}`,
  };
  return {
    pods,
    record,
    status,
    dueAt: nextOf([...proofs, ...pods.map((pod) => availableAt(pod, minReadyMs, now))], now),
  };
}
