import { apiTime } from '@caulk/pod-spec';
import type { DaemonSet, Deployment } from '@caulk/pod-spec/objects';
import { revisionOf, suffixOf } from './make.js';
import { limitsOf, roll } from './rollout.js';
import { nextOf, type Plan, type Scene } from './scene.js';

export function planDeployment({ metadata, spec }: Deployment, scene: Scene): Plan {
  const { replicas, template, paused = false } = spec;
  const { now, record } = scene;
  const revision = revisionOf(template, record);
  const rolling = limitsOf(spec.strategy, replicas);
  const labels = { 'pod-template-hash': revision };
  const { pods, counts, dueAt } = roll(
    {
      ...{ replicas, revision, rolling, ignoresEdits: paused },
      minReadyMs: (spec.minReadySeconds ?? 0) * 1000,
      make: (number) =>
        scene.make({
          name: `${metadata.name}-${revision}-${suffixOf(revision, number)}`,
          revision,
          template,
          labels,
        }),
    },
    scene,
  );

  const goal = `${revision} ${replicas} ${String(paused)}`;
  const steps = counts.updated + counts.updatedAndAvailable;
  const last = record.progress?.goal === goal ? record.progress : undefined;
  const isDone =
    last?.isDone === true || (counts.all === replicas && counts.updatedAndAvailable === replicas);
  const progress =
    last && last.isDone === isDone && last.steps >= steps ? last : { goal, steps, at: now, isDone };
  const deadline = isDone || paused ? Infinity : progress.at + spec.progressDeadlineSeconds * 1000;
  const oldPods = counts.all > counts.updated ? ', and its old pods run on' : '';
  const trouble =
    now >= deadline
      ? {
          reason: 'ProgressDeadlineExceeded',
          message: `no new pod has become ready for ${spec.progressDeadlineSeconds} s${oldPods}: \`caulk pods\` shows why`,
        }
      : undefined;

  const isAvailable = counts.available >= replicas - (rolling?.unavailable ?? 0);
  const condition = (type: string, holds: boolean, reason: string): object => ({
    ...{ type, status: holds ? 'True' : 'False', reason },
    lastUpdateTime: apiTime(progress.at),
    lastTransitionTime: apiTime(progress.at),
  });
  const status = {
    replicas: counts.all,
    updatedReplicas: counts.updated,
    readyReplicas: counts.ready,
    availableReplicas: counts.available,
    unavailableReplicas: Math.max(replicas, counts.all) - counts.available,
    conditions: [
      condition(
        'Available',
        isAvailable,
        `MinimumReplicas${isAvailable ? 'Available' : 'Unavailable'}`,
      ),
      condition(
        'Progressing',
        !trouble,
        trouble?.reason ?? (isDone ? 'NewReplicaSetAvailable' : 'ReplicaSetUpdated'),
      ),
    ],
  };
  return {
    pods,
    record: { ...record, progress },
    status,
    trouble,
    dueAt: nextOf([dueAt, deadline], now),
  };
}

/** On one node, that is a Deployment of one pod. */
export function planDaemonSet({ metadata, spec }: DaemonSet, scene: Scene): Plan {
  const { template, updateStrategy } = spec;
  const revision = revisionOf(template, scene.record);
  const surges = limitsOf(updateStrategy, 1)?.surge;
  const labels = { 'controller-revision-hash': revision };
  const { pods, counts, dueAt } = roll(
    {
      ...{ replicas: 1, revision, ignoresEdits: updateStrategy.type === 'OnDelete' },
      rolling: surges ? { surge: 1, unavailable: 0 } : undefined,
      minReadyMs: (spec.minReadySeconds ?? 0) * 1000,
      make: (number) =>
        scene.make({
          name: `${metadata.name}-${suffixOf(revision, number)}`,
          revision,
          template,
          labels,
        }),
    },
    scene,
  );
  // These count nodes, not pods.
  const available = Math.min(counts.available, 1);
  const status = {
    desiredNumberScheduled: 1,
    currentNumberScheduled: Math.min(counts.all, 1),
    updatedNumberScheduled: counts.all === counts.updated ? counts.updated : 0,
    numberReady: Math.min(counts.ready, 1),
    numberAvailable: available,
    numberUnavailable: 1 - available,
    numberMisscheduled: 0,
  };
  return { pods, record: scene.record, status, dueAt };
}
