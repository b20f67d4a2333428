import { join } from 'node:path';
import type { CgroupUsage, PodView } from '@caulk/contracts';
import type { Disk } from '@caulk/env';
import type { CgroupLayout } from '@caulk/node';
import { containerStatusesOf, runtimeIdOf } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import type { SandboxFacts } from '../../runtime/sandbox-facts.js';
import { cgroupPath, DRIVERS, kubepods, podCgroupName } from './plan.js';

/** A cgroup that may exist, and whose it is. */
export interface Subject {
  labels: CgroupUsage['labels'];
  startedAt?: number | undefined;
  /** A pod's traffic is counted once, at its sandbox. */
  isSandbox?: boolean;
}

const NOBODY = { container: '', image: '', name: '', namespace: '', pod: '' };
/** Where containerd puts a container that is given no parent. */
const RUNTIME_PARENTS = ['/k8s.io', '/system.slice'];
/** `ID` under cgroupfs, and `cri-containerd-ID.scope` under systemd. */
const CONTAINER_ID = /^(?:cri-containerd-|crio-)?([\da-f]{64})(?:\.scope)?$/;

export const ROOT: Subject = { labels: { ...NOBODY, id: '/' } };

/** Under both drivers, as the runtime's may have changed while a pod ran. */
export function sharedSubjects(config: Config): Subject[] {
  const names = [[], ['burstable'], ['besteffort']].map((qos) => [...kubepods(config), ...qos]);
  return DRIVERS.flatMap((driver) =>
    names.map((name) => ({ labels: { ...NOBODY, id: cgroupPath(driver, name) } })),
  );
}

/** A pod's own cgroup has no image or container, or queries would count its containers twice. */
export function podSubjects(
  { disk, config, layout }: { disk: Disk; config: Config; layout: CgroupLayout },
  { pod, sandboxId }: PodView,
  sandbox: SandboxFacts | undefined,
): Subject[] {
  const ofPod = { ...NOBODY, namespace: pod.metadata.namespace, pod: pod.metadata.name };
  const own = DRIVERS.map((driver) => cgroupPath(driver, podCgroupName(config, pod)));
  const tree = layout.controllers.get('cpu') ?? layout.root;
  const paths = new Map(
    (config.cgroupsPerQos ? own : RUNTIME_PARENTS).flatMap((parent) =>
      disk.now.list(join(tree, parent)).flatMap(({ name }) => {
        const id = CONTAINER_ID.exec(name)?.[1];
        return id ? [[id, join(parent, name)] as const] : [];
      }),
    ),
  );
  const subjects: Subject[] = own.map((id) => ({
    labels: { ...ofPod, id },
    startedAt: timeOf(pod.status?.startTime),
  }));
  const add = (
    name: string,
    container: string,
    image: string,
    rest: Omit<Subject, 'labels'>,
  ): void => {
    const id = paths.get(name);
    if (id) subjects.push({ labels: { ...ofPod, id, name, container, image }, ...rest });
  };
  if (sandboxId && sandbox)
    add(sandboxId, '', sandbox.image, { startedAt: sandbox.createdAt, isSandbox: true });
  for (const { name, image, containerID, state } of containerStatusesOf(pod)) {
    if (!state?.running) continue;
    add(runtimeIdOf(containerID) ?? '', name, image, {
      startedAt: timeOf(state.running.startedAt),
    });
  }
  return subjects;
}

function timeOf(apiTime: string | undefined): number | undefined {
  return apiTime ? Date.parse(apiTime) : undefined;
}
