import {
  checkPodFit,
  type PodFit,
  type ScheduledPod,
  scheduledPodsSnapshot,
} from '@caulk/contracts';
import { messageOf, retry, type Scope, ScopedMap, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { isOver } from '../admission/scheduled.js';
import { labelOf } from '../pod/identity.js';
import type { WantedPod } from '../run/record.js';

const FIT_DELAYS = { firstDelayMs: 100, maxDelayMs: 5_000 };

type FitCheck = Pick<WantedPod, 'fit' | 'fitFailure'>;

/** Gives `onChange` the API server's pods. It is first called once they have been listed. */
export function followScheduledPods(
  { scope: owner, bus }: Service,
  onChange: (pods: Omit<WantedPod, 'source'>[]) => void,
): void {
  const scope = owner.child('scheduled-pods');
  const checks = new ScopedMap<string, FitCheck>();
  let pods: ScheduledPod[] = [];

  const publish = (): void => {
    onChange(
      pods.map(({ pod, unsupported }) => ({
        pod,
        unsupported,
        origin: 'the API server',
        // One run for the whole life of a UID: changes are made in place.
        revision: '',
        ...checks.get(pod.metadata.uid),
      })),
    );
  };

  const check = async (task: Scope, entry: Scope, podUid: string): Promise<void> => {
    const wakeup = new Wakeup();
    bus.onReturn(task, checkPodFit.owner, wakeup.notify);
    const onFailure = (error: unknown): void => {
      checks.set(entry, podUid, { fitFailure: messageOf(error) });
      publish();
    };
    const fit: PodFit = await retry(task, { ...FIT_DELAYS, wakeup, onFailure }, ({ signal }) =>
      bus.request(checkPodFit, { podUid }, { signal }),
    );
    checks.set(entry, podUid, { fit });
    publish();
  };

  bus.follow(scope, scheduledPodsSnapshot, (state) => {
    pods = state.pods.toSorted((a, b) => createdAt(a) - createdAt(b));
    const startable = new Map(pods.map(({ pod }) => [pod.metadata.uid, pod]));
    for (const [uid, pod] of startable) if (isOver(pod)) startable.delete(uid);
    for (const uid of checks.keys()) if (!startable.has(uid)) checks.ownerOf(uid)?.end();
    for (const [uid, pod] of startable) {
      if (checks.has(uid)) continue;
      const entry = scope.child('pod-fit', labelOf(pod));
      checks.set(entry, uid, {});
      entry.task('fit-check', '', (task) => check(task, entry, uid));
    }
    publish();
  });
}

function createdAt({ pod }: ScheduledPod): number {
  return Date.parse(pod.metadata.creationTimestamp ?? '') || 0;
}
