import { normal, type Said, warning, workloadChanged } from '@caulk/contracts';
import { keyOfObject, type Workload } from '@caulk/pod-spec/objects';
import { PREDECESSOR } from '../../../../admission/admit.js';
import type { Refusal } from '../../../../admission/usage.js';
import { shortened } from '../../../../pod/events.js';
import { isFinished } from '../../../../run/phase.js';
import { RUNTIME_NOT_READY } from '../../../../run/waits.js';
import type { Feed, Wanted } from '../../feed.js';
import type { ObjectRecord } from '../state.js';
import { planCronJob } from './cron-job.js';
import { planDaemonSet, planDeployment } from './deployment.js';
import { planJob } from './job.js';
import { makePod } from './make.js';
import { keptBefore, observe, ownerKeyOf, revisionIn, runsByUid } from './observe.js';
import type { Kept, Plan, Scene } from './scene.js';
import { planStatefulSet } from './stateful-set.js';

export function planWorkload(workload: Workload, scene: Scene): Plan {
  switch (workload.kind) {
    case 'Deployment':
      return planDeployment(workload, scene);
    case 'DaemonSet':
      return planDaemonSet(workload, scene);
    case 'StatefulSet':
      return planStatefulSet(workload, scene);
    case 'Job':
      return planJob(workload, scene);
    case 'CronJob':
      return planCronJob(workload, scene);
  }
}

/** Plans each workload from what has become of its last plan. */
export class Workloads {
  /** By `keyOfObject`. */
  plans = new Map<string, Plan>();
  readonly #feed: Feed;
  #kept: Kept[];

  constructor(feed: Feed) {
    this.#feed = feed;
    this.#kept = keptBefore(feed.reconciler.runs.records);
  }

  get problems(): string[] {
    return [...this.plans].flatMap(([key, { trouble }]) =>
      trouble ? `${key} (${trouble.reason}): ${trouble.message}` : [],
    );
  }

  get dueAt(): number {
    return Math.min(...[...this.plans.values()].map(({ dueAt }) => dueAt));
  }

  plan(workloads: [Workload, ObjectRecord][], now: number): Wanted[] {
    const { reconciler, preflight } = this.#feed;
    const { config } = reconciler.context.service;
    const { records } = reconciler.runs;
    const runs = runsByUid(records);
    const active = new Set(
      this.#kept.filter(({ stop }) => !stop).map(({ pod }) => pod.metadata.uid),
    );
    const leaving = new Set(
      records
        .filter(({ pod, phase }) => !isFinished(phase) && !active.has(pod.metadata.uid))
        .map(({ pod }) => ownerKeyOf(pod)),
    );
    const byOwner = new Map<string | undefined, Kept[]>();
    for (const each of this.#kept)
      byOwner.set(ownerKeyOf(each.pod), [...(byOwner.get(ownerKeyOf(each.pod)) ?? []), each]);

    const plans = new Map<string, Plan>();
    for (const [workload, record] of workloads) {
      const key = keyOfObject(workload);
      const before = byOwner.get(key) ?? [];
      const objections: Refusal[] = [];
      const plan = planWorkload(workload, {
        now,
        record,
        pods: before.map((each) => observe(each, runs.get(each.pod.metadata.uid))),
        isLeaving: leaving.has(key),
        make: (recipe) => makePod(config, workload, record, recipe, now),
        couldStart(pod) {
          const objection = preflight.objectionTo(pod, revisionIn(pod));
          if (objection) objections.push(objection);
          return !objection;
        },
      });
      const failure = objections.find(
        ({ reason }) => reason !== PREDECESSOR && reason !== RUNTIME_NOT_READY,
      );
      plans.set(key, { ...plan, trouble: failure ?? plan.trouble });
      this.#announce(workload, before, plans.get(key) ?? plan);
    }
    this.plans = plans;
    this.#kept = [...plans.values()].flatMap(({ pods }) =>
      pods.map(({ pod, stop }) => ({ pod, stop })),
    );
    return [...plans.values()].flatMap(({ pods, record: { origin } }) =>
      pods.map(({ pod, stop }) => ({ pod, stop, origin, revision: revisionIn(pod) })),
    );
  }

  #announce(workload: Workload, before: Kept[], { pods, trouble, events = [] }: Plan): void {
    const { bus, log } = this.#feed.reconciler.context.service;
    const {
      kind,
      metadata: { uid, name, namespace },
    } = workload;
    const onlyIn = (these: Kept[], those: Kept[]): string[] => {
      const others = new Set(those.map(({ pod }) => pod));
      return these.filter(({ pod }) => !others.has(pod)).map(({ pod }) => pod.metadata.name);
    };
    const isNews =
      trouble && trouble.reason !== this.plans.get(keyOfObject(workload))?.trouble?.reason;
    const all: Said[] = [
      ...events,
      ...onlyIn(before, pods).map((pod) => normal('SuccessfulDelete', `Deleted pod: ${pod}`)),
      ...onlyIn(pods, before).map((pod) => normal('SuccessfulCreate', `Created pod: ${pod}`)),
      ...(isNews ? [warning(trouble.reason, shortened(trouble.message))] : []),
    ];
    for (const said of all) {
      bus.publish(workloadChanged, { workload: { kind, uid, name, namespace }, ...said });
      log[said.type === 'Warning' ? 'warn' : 'info'](
        { workload: keyOfObject(workload), reason: said.reason },
        said.message,
      );
    }
  }
}
