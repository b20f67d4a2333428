import type { AllocateRequest, Runs } from '@caulk/contracts';
import type { Assignment, CheckpointEntry } from './checkpoint-format.js';
import { limitsOf } from './choice.js';

type Run = Runs['runs'][number];

/** The devices of one pod. */
export interface Holding {
  pod: AllocateRequest['pod'];
  /** Absent for a pod that only the checkpoint names. */
  run: number | undefined;
  /** Whether pod-runner has been seen to list the run. */
  listed: boolean;
  assignments: Assignment[];
  /** An allocation that is under way, and is committed or dropped whole. */
  draft: Draft | undefined;
  /** Of the newest request that was granted. */
  askedAt?: number;
}

export interface Draft {
  assignments: Assignment[];
  /** How many devices of each resource are set aside for it, but not yet picked. */
  promised: Map<string, number>;
}

export function assignmentOf(
  assignments: readonly Assignment[],
  container: string,
  resource: string,
): Assignment | undefined {
  return assignments.find((each) => each.container === container && each.resource === resource);
}

/** A checkpoint that could not be written may be from an earlier edit of a pod that sets its UID. */
function asksFor({ containers }: Run, { container, resource }: Assignment): boolean {
  return (
    containers.length === 0 ||
    containers.some(
      ({ name, resources }) => !resources || (name === container && resources.includes(resource)),
    )
  );
}

/** Who has which device. A holding outlives this process, so it ends only by an explicit step. */
export class Ledger {
  readonly #holdings = new Set<Holding>();

  constructor(entries: readonly CheckpointEntry[]) {
    const byUid = new Map<string, Holding>();
    for (const { podUid: uid, ...assignment } of entries) {
      const holding = byUid.get(uid) ?? this.open(undefined, { uid, name: '', namespace: '' });
      byUid.set(uid, holding);
      holding.assignments.push(assignment);
    }
  }

  holdings(): Holding[] {
    return [...this.#holdings];
  }

  of(run: number): Holding | undefined {
    return this.holdings().find((holding) => holding.run === run);
  }

  open(run: number | undefined, pod: Holding['pod']): Holding {
    const holding = { pod, run, listed: false, assignments: [], draft: undefined };
    this.#holdings.add(holding);
    return holding;
  }

  /** Drops a holding's draft, and the holding too if that was all it had. */
  rollBack(holding: Holding): void {
    holding.draft = undefined;
    if (holding.assignments.length === 0) this.#holdings.delete(holding);
  }

  /**
   * Frees a holding that is not what its pod asks for, once nothing of the pod runs. It is from an
   * earlier edit, and the pod could wait for ever for devices that it has itself.
   */
  releaseMisfit({ run, containers, starting = [] }: AllocateRequest): Holding | undefined {
    const holding = this.of(run);
    if (!holding || holding.draft) return undefined;
    const { assignments } = holding;
    const fits = containers.every((container) =>
      limitsOf(container).every(
        ([resource, limit]) =>
          assignmentOf(assignments, container.name, resource)?.devices.size === limit,
      ),
    );
    if (fits || !containers.every(({ name }) => starting.includes(name))) return undefined;
    this.#holdings.delete(holding);
    return holding;
  }

  /** The holder of each device of a resource that is taken, drafts included. */
  holders(resource: string): Map<string, Holding> {
    const holders = new Map<string, Holding>();
    for (const holding of this.#holdings) {
      for (const assignment of [...holding.assignments, ...(holding.draft?.assignments ?? [])]) {
        if (assignment.resource !== resource) continue;
        for (const id of assignment.devices.keys()) holders.set(id, holding);
      }
    }
    return holders;
  }

  promised(resource: string): number {
    return this.holdings().reduce(
      (sum, { draft }) => sum + (draft?.promised.get(resource) ?? 0),
      0,
    );
  }

  entries(): CheckpointEntry[] {
    return this.holdings().flatMap(({ pod, assignments }) =>
      assignments.map((assignment) => ({ ...assignment, podUid: pod.uid })),
    );
  }

  /** Frees what has stopped, and takes up what pod-runner knows and the checkpoint did not. */
  follow({ highest, runs, foreignPodUids }: Runs): { released: Holding[]; changed: boolean } {
    const byNumber = new Map(runs.map((run) => [run.run, run]));
    const foreign = new Set(foreignPodUids);
    const released: Holding[] = [];
    let changed = false;
    for (const holding of this.#holdings) {
      const { run, pod } = holding;
      if (run !== undefined) {
        const listed = byNumber.get(run)?.pod.uid === pod.uid;
        holding.listed ||= listed;
        if (listed || (run > highest && !holding.listed)) continue;
      }
      if (foreign.has(pod.uid) && !holding.draft) {
        holding.run = undefined;
        continue;
      }
      // The checkpoint has no run numbers, so its entries wait until their pod's UID has one run.
      const [heir, rival] = runs.filter((each) => run === undefined && each.pod.uid === pod.uid);
      if (rival) continue;
      const assignments = holding.assignments.filter((each) => heir && asksFor(heir, each));
      if (heir && assignments.length > 0 && !this.of(heir.run)) {
        Object.assign(holding, { run: heir.run, pod: heir.pod, listed: true, assignments });
        changed = true;
      } else {
        this.#holdings.delete(holding);
        released.push(holding);
      }
    }
    const newestFirst = runs.toSorted((a, b) => b.run - a.run);
    const takeUpAll = (): boolean => newestFirst.filter((run) => this.#takeUp(run)).length > 0;
    if (takeUpAll()) {
      changed = true;
      // One run may have given up a device that another has.
      takeUpAll();
    }
    return { released, changed: changed || released.length > 0 };
  }

  /**
   * What a run was given is what its containers use, whatever the checkpoint says. But a record that
   * names the device of another holder has missed a change, and its pod gets others at its next start.
   */
  #takeUp({ run, pod, containers }: Run): boolean {
    let changed = false;
    for (const { name: container, devices: given } of containers) {
      for (const { resource, ids } of given) {
        const own = this.of(run);
        const known = assignmentOf(own?.assignments ?? [], container, resource);
        const isGiven = (held: readonly string[] = []): boolean =>
          held.length === ids.length && new Set([...held, ...ids]).size === ids.length;
        if (known && (isGiven([...known.devices.keys()]) || isGiven(known.replaces))) continue;
        const holders = this.holders(resource);
        if (ids.some((id) => (holders.get(id) ?? own) !== own)) continue;
        const holding = own ?? this.open(run, pod);
        const devices = new Map(ids.map((id) => [id, []]));
        const others = holding.assignments.filter((each) => each !== known);
        holding.assignments = [...others, { container, resource, devices }];
        holding.listed = true;
        changed = true;
      }
    }
    return changed;
  }
}
