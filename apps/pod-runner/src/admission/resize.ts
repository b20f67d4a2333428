import { sortedBy } from '@caulk/node';
import { allContainers, type Pod, priorityOf, qosClass } from '@caulk/pod-spec';
import { amountOf, swapBytesOf } from '../cri/resources.js';
import type { NodeFacts } from '../pod/node-facts.js';
import { isFinished } from '../run/phase.js';
import type { RunRecord } from '../run/record.js';
import {
  amountsOf,
  differences,
  needsRestart,
  type PodAmounts,
  withAmounts,
} from '../run/resize-plan.js';
import { type NodeRoom, requestsOf, Usage } from './usage.js';

type Desired = NonNullable<RunRecord['desired']>;
/** Undefined for a resize that is admitted. */
export type ResizeRefusal = Desired['refusal'];

function podAmountsOf(pod: Pod): PodAmounts {
  return Object.fromEntries(
    allContainers(pod).map(({ container }) => [container.name, amountsOf(container)]),
  );
}

/** Takes in the API server's pod, but for its resources: those stay as allocated until `admitResizes`. */
export function splitResize(
  record: RunRecord,
  given: Pod,
  now: number,
): Pick<RunRecord, 'pod' | 'desired'> {
  const pod = withAmounts(given, podAmountsOf(record.pod));
  const resources = podAmountsOf(given);
  const isAsked = allContainers(pod).some(
    ({ container }) =>
      differences(amountsOf(container), resources[container.name] ?? {}).length > 0,
  );
  return { pod, desired: isAsked ? { since: now, ...record.desired, resources } : undefined };
}

/** The resources of which the pod would ask for more. */
function raisedBy(pod: Pod, resized: Pod): string[] {
  const before = requestsOf(pod);
  return [...requestsOf(resized)].flatMap(([name, amount]) =>
    amount > (before.get(name) ?? 0n) ? name : [],
  );
}

function whyInfeasible(
  node: NodeFacts,
  room: NodeRoom,
  pod: Pod,
  resized: Pod,
): string | undefined {
  const { config } = node;
  if (config.featureGates.InPlacePodVerticalScaling === false)
    return 'InPlacePodVerticalScaling is disabled';
  for (const [index, { container }] of allContainers(resized).entries()) {
    const old = allContainers(pod)[index]?.container ?? container;
    const changed = differences(amountsOf(old), amountsOf(container));
    const managed = {
      cpu: config.cpuManagerPolicy === 'static',
      memory: config.memoryManagerPolicy === 'Static',
    };
    const fixed = changed.find((name) => managed[name] && qosClass(pod) === 'Guaranteed');
    if (fixed) {
      const policy =
        fixed === 'cpu' ? 'CPU Manager policy "static"' : 'Memory Manager policy "Static"';
      return `Resize is infeasible for Guaranteed Pods alongside ${policy}`;
    }
    const swaps = swapBytesOf(node, pod, old) + swapBytesOf(node, resized, container) > 0n;
    const requestOf = (each: typeof old): bigint => amountOf(each, 'requests', 'memory');
    if (
      swaps &&
      requestOf(old) !== requestOf(container) &&
      !needsRestart(container, amountsOf(old))
    )
      return 'In-place resize of containers with swap is not supported.';
  }
  for (const name of raisedBy(pod, resized)) {
    const unit = name === 'cpu' ? 1n : 1000n;
    const [requested = 0n, capacity = 0n] = [
      requestsOf(resized).get(name),
      room.allocatable.get(name),
    ];
    if (requested > capacity)
      return `Node didn't have enough capacity: ${name}, requested: ${requested / unit}, capacity: ${capacity / unit}`;
  }
  return undefined;
}

/** The verdict on each run's resize, whole. Those that are admitted count against the later ones. */
export function admitResizes(
  records: readonly RunRecord[],
  node: NodeFacts,
  room: NodeRoom,
): Map<number, ResizeRefusal> {
  const holders = new Map(
    records.filter(({ phase }) => !isFinished(phase)).map(({ run, pod }) => [run, pod]),
  );
  const asked = records.flatMap(({ run, pod, desired, phase }) =>
    desired && phase.is === 'running'
      ? { run, pod, since: desired.since, resized: withAmounts(pod, desired.resources) }
      : [],
  );
  const verdicts = new Map<number, ResizeRefusal>();
  const inTurn = sortedBy(asked, ({ pod, resized, since }) => [
    Number(raisedBy(pod, resized).length > 0),
    -priorityOf(pod),
    Number(qosClass(pod) !== 'Guaranteed'),
    since,
  ]);
  for (const { run, pod, resized } of inTurn) {
    const others = [...holders].flatMap(([each, other]) => (each === run ? [] : other));
    const shortage = new Usage(room, others).shortageOf(resized);
    const short = raisedBy(pod, resized).find((name) => shortage.has(name));
    const impossible = whyInfeasible(node, room, pod, resized);
    if (impossible) verdicts.set(run, { reason: 'Infeasible', message: impossible });
    else if (short) {
      verdicts.set(run, {
        reason: 'Deferred',
        message: `Node didn't have enough resource: ${short}. The resize is made once another pod leaves or shrinks`,
      });
    } else {
      verdicts.set(run, undefined);
      holders.set(run, resized);
    }
  }
  return verdicts;
}
