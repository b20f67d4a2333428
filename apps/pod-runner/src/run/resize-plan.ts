import type { ContainerAmounts } from '@caulk/contracts';
import { type Container, milliValue, type Pod } from '@caulk/pod-spec';
import { membersOf } from './members.js';
import type { RunRecord } from './record.js';
import { isLive } from './view.js';

const RESIZABLE = ['memory', 'cpu'] as const;
const SIDES = ['requests', 'limits'] as const;

export type Resizable = (typeof RESIZABLE)[number];
/** By the container's name. */
export type PodAmounts = Readonly<Record<string, ContainerAmounts>>;

export function amountsOf({ resources: { requests, limits } = {} }: Container): ContainerAmounts {
  return { ...(requests && { requests }), ...(limits && { limits }) };
}

export function differences(a: ContainerAmounts, b: ContainerAmounts): Resizable[] {
  return RESIZABLE.filter((name) =>
    SIDES.some((side) => milliValue(a[side]?.[name]) !== milliValue(b[side]?.[name])),
  );
}

/** The pod with other amounts for the containers that are named. */
export function withAmounts(pod: Pod, amounts: PodAmounts): Pod {
  const changed = (container: Container): Container => {
    const given = Object.hasOwn(amounts, container.name) ? amounts[container.name] : undefined;
    if (!given || differences(given, amountsOf(container)).length === 0) return container;
    const { requests, limits, ...rest } = container.resources ?? {};
    return { ...container, resources: { ...rest, ...given } };
  };
  const { containers, initContainers } = pod.spec;
  const inits = initContainers && { initContainers: initContainers.map(changed) };
  return { ...pod, spec: { ...pod.spec, containers: containers.map(changed), ...inits } };
}

/** `from`, with one resource as `to` has it. */
function movedTo(from: ContainerAmounts, to: ContainerAmounts, name: Resizable): ContainerAmounts {
  const sides = SIDES.flatMap((side) => {
    const amount = to[side]?.[name];
    const list = Object.entries(from[side] ?? {}).filter(([each]) => each !== name);
    if (amount !== undefined) list.push([name, amount]);
    return list.length > 0 ? [[side, Object.fromEntries(list)] as const] : [];
  });
  return Object.fromEntries(sides);
}

/** Its limit in thousandths, where none is the most. */
export function ceilingOf({ limits }: ContainerAmounts, name: Resizable): number {
  return Number(milliValue(limits?.[name])) || Infinity;
}

/** Whether a resize has been admitted, and is not yet in force. */
export function isResizing({ slots }: RunRecord): boolean {
  return slots.some(({ actuated }) => actuated);
}

/** The pod's cgroup must hold this: it grows before its containers do, and shrinks after them. */
export function widestOf(record: RunRecord): Pod {
  if (!isResizing(record)) return record.pod;
  const wider = membersOf(record).flatMap(({ container, slot: { name, actuated } }) => {
    if (!actuated) return [];
    const allocated = amountsOf(container);
    const shrinking = RESIZABLE.filter(
      (each) => ceilingOf(actuated, each) > ceilingOf(allocated, each),
    );
    return [
      [name, shrinking.reduce((all, each) => movedTo(all, actuated, each), allocated)] as const,
    ];
  });
  return withAmounts(record.pod, Object.fromEntries(wider));
}

/** What changes in a record when its pod is given these amounts. */
export function afterAllocation(record: RunRecord, amounts: PodAmounts): Partial<RunRecord> {
  const pod = withAmounts(record.pod, amounts);
  const slots = membersOf(record).map(({ container, slot }) => {
    const inForce = slot.actuated ?? amountsOf(container);
    const allocated = Object.hasOwn(amounts, slot.name) ? amounts[slot.name] : undefined;
    const lags =
      allocated &&
      slot.current &&
      isLive(slot.current) &&
      differences(inForce, allocated).length > 0;
    return { ...slot, actuated: lags ? inForce : undefined };
  });
  return { pod, slots, desired: undefined, resizedIn: pod.metadata.generation };
}

/** Whether its `resizePolicy` has the container started anew for this change. */
export function needsRestart(container: Container, inForce: ContainerAmounts): boolean {
  return differences(inForce, amountsOf(container)).some((name) =>
    container.resizePolicy?.some(
      ({ resourceName, restartPolicy }) =>
        resourceName === name && restartPolicy === 'RestartContainer',
    ),
  );
}

export interface Change {
  name: string;
  from: ContainerAmounts;
  to: ContainerAmounts;
}

/** Memory and then CPU, and for each the containers that shrink before those that grow. */
export function inOrder<C extends Change>(changes: readonly C[]): C[] {
  const reached = new Map(changes.map(({ name, from }) => [name, from]));
  const steps = RESIZABLE.flatMap((resource) => {
    const grows = ({ from, to }: C): number =>
      Number(ceilingOf(to, resource) > ceilingOf(from, resource));
    return changes
      .filter(({ from, to }) => differences(from, to).includes(resource))
      .sort((a, b) => grows(a) - grows(b))
      .map((change) => {
        const from = reached.get(change.name) ?? change.from;
        reached.set(change.name, movedTo(from, change.to, resource));
        return { ...change, from, to: movedTo(from, change.to, resource) };
      });
  });
  // These are only told again what they should have.
  return [...changes.filter(({ from, to }) => differences(from, to).length === 0), ...steps];
}
