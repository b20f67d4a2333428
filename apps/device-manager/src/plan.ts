import type { DeviceState } from '@caulk/plugin-client';
import type { Assignment } from './checkpoint-format.js';
import {
  type Choice,
  completeChoice,
  type ContainerRequest,
  demandOf,
  limitsOf,
  narrowChoice,
  reusableAfter,
} from './choice.js';
import { assignmentOf } from './ledger.js';
import { MustWait } from './must-wait.js';
import type { PodPins } from './pinning/pod-pins.js';
import { align, type TopologyPolicy, type TopologyPool } from './topology.js';

export function shortage(resource: string, requested: number, available: number): MustWait {
  return new MustWait(
    'DevicesUnavailable',
    `requested number of devices unavailable for ${resource}. Requested: ${requested}, Available: ${Math.max(0, available)}`,
  );
}

export interface Shelf {
  devices: ReadonlyMap<string, DeviceState>;
  free: readonly string[];
}

export interface PlanInput {
  containers: readonly ContainerRequest[];
  /** What the pod has already. An assignment of the right size is kept, unchecked. */
  existing: readonly Assignment[];
  /** Those of `existing` that are picked again, as they have lost a device. */
  stale: readonly Assignment[];
  /** A resource as it is at this moment. Throws `MustWait` if it has nothing to give. */
  shelfOf: (resource: string) => Shelf;
  policy: TopologyPolicy;
  alignWholePod: boolean;
  /** Takes the containers' CPUs and memory nodes along with their devices. */
  pins?: PodPins | undefined;
}

/** One container's devices of one resource. Its methods look at the shelf as it is when called. */
export interface Step {
  resource: string;
  kept: boolean;
  choice: () => Choice;
  take: (preferred?: readonly string[]) => Assignment;
}

/** Picks a pod's devices, container by container. It makes no call and changes only itself. */
export class Plan {
  readonly assignments: Assignment[] = [];
  readonly #input: PlanInput;
  readonly #reusable = new Map<string, string[]>();
  readonly #taken = new Map<string, Set<string>>();

  constructor(input: PlanInput) {
    this.#input = input;
  }

  /** How many devices of each resource it has picked from the free ones. */
  get taken(): Map<string, number> {
    return new Map([...this.#taken].map(([resource, ids]) => [resource, ids.size]));
  }

  /** Each step must be taken before the next is asked for. */
  *steps(): Generator<Step> {
    const { containers, existing, stale, alignWholePod, pins } = this.#input;
    const byPod = alignWholePod && existing.length === 0;
    const podHint = byPod ? this.#hintFor([...demandOf(containers)], containers) : undefined;
    for (const container of containers) {
      const limits = limitsOf(container);
      for (const own of stale) if (own.container === container.name) this.#salvage(own);
      const wanted = limits.filter(([resource, limit]) => !this.#kept(container, resource, limit));
      const hint = byPod ? podHint : this.#hintFor(wanted, [container]);
      pins?.take(container, hint);
      for (const [resource, limit] of limits) {
        const kept = this.#kept(container, resource, limit);
        const old = assignmentOf(stale, container.name, resource);
        const choice = (): Choice => narrowChoice(this.#pool(resource, limit), hint);
        const take: Step['take'] = (preferred) => {
          const devices = kept?.devices ?? this.#pick(resource, limit, hint, preferred);
          const assignment = {
            container: container.name,
            resource,
            devices,
            response: kept?.response,
            replaces: kept ? kept.replaces : old && [...old.devices.keys()],
          };
          const reusable = this.#reusable.get(resource) ?? [];
          this.#reusable.set(
            resource,
            reusableAfter(reusable, container.kind, [...devices.keys()]),
          );
          this.assignments.push(assignment);
          return assignment;
        };
        yield { resource, kept: !!kept, choice, take };
      }
    }
  }

  #kept({ name }: ContainerRequest, resource: string, limit: number): Assignment | undefined {
    const assignment = assignmentOf(this.#input.existing, name, resource);
    const fits = assignment?.devices.size === limit && !this.#input.stale.includes(assignment);
    return fits ? assignment : undefined;
  }

  /** The container keeps its healthy devices. It reuses none that is lost, or that another has. */
  #salvage({ container, resource, devices }: Assignment): void {
    const { containers, existing, shelfOf } = this.#input;
    const others = containers
      .filter(({ name, kind }) => name !== container && kind !== 'init')
      .flatMap(({ name }) => assignmentOf(existing, name, resource) ?? []);
    const listed = shelfOf(resource).devices;
    const inherited = (this.#reusable.get(resource) ?? []).filter(
      (id) => !others.some((other) => other.devices.has(id)),
    );
    const ids = [...new Set([...devices.keys(), ...inherited])];
    this.#reusable.set(
      resource,
      ids.filter((id) => listed.get(id)?.healthy),
    );
  }

  #pool(resource: string, limit: number): TopologyPool {
    const { devices, free: unheld } = this.#input.shelfOf(resource);
    const taken = this.#taken.get(resource);
    const free = taken ? unheld.filter((id) => !taken.has(id)) : unheld;
    const reusable = this.#reusable.get(resource) ?? [];
    if (reusable.length + free.length < limit) {
      throw shortage(resource, limit - reusable.length, free.length);
    }
    const nodesOf = (id: string): readonly number[] => devices.get(id)?.numaNodes ?? [];
    return {
      limit,
      free,
      reusable,
      nodesOf,
      get all() {
        return [...devices.keys()];
      },
    };
  }

  #hintFor(
    limits: [string, number][],
    containers: readonly ContainerRequest[],
  ): number[] | undefined {
    const { policy, pins } = this.#input;
    // What a pod has already is not judged again.
    const wantsMore = limits.length > 0 || containers.some((each) => pins?.lacks(each));
    if (policy === 'none' || !wantsMore) return undefined;
    const { hint, refusal } = align(
      policy,
      limits.map((each) => this.#pool(...each)),
      pins?.placing(containers),
    );
    if (refusal !== undefined) throw this.#misaligned(refusal);
    return hint;
  }

  #pick(
    resource: string,
    limit: number,
    hint: number[] | undefined,
    preferred: readonly string[] | undefined,
  ): Assignment['devices'] {
    const pool = this.#pool(resource, limit);
    const ids = completeChoice(narrowChoice(pool, hint), preferred);
    const reused = new Set(pool.reusable);
    const fresh = ids.filter((id) => !reused.has(id));
    const isMisaligned = (id: string): boolean =>
      pool.nodesOf(id).length > 0 && !pool.nodesOf(id).some((node) => hint?.includes(node));
    if (hint && this.#input.policy !== 'best-effort' && fresh.some(isMisaligned)) {
      throw this.#misaligned('another pod has taken the aligned devices');
    }
    this.#taken.set(resource, new Set([...(this.#taken.get(resource) ?? []), ...fresh]));
    return new Map(ids.map((id) => [id, pool.nodesOf(id)]));
  }

  #misaligned(cause: string): MustWait {
    const message = `the ${this.#input.policy} topology policy cannot be met: ${cause}`;
    return new MustWait('TopologyAffinityError', message);
  }
}
