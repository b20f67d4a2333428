import type { AllocateRequest } from '@caulk/contracts';
import { hasStatus, status } from '@caulk/grpc';
import { ContainerAllocateResponse } from '@caulk/proto/deviceplugin';
import { KeyedQueue, messageOf, type Scope, Wakeup } from '@caulk/scope';
import type { Config } from '@caulk/service';
import type { Assignment } from './checkpoint-format.js';
import { idleWhile } from './choice.js';
import { healthyIds, type Inventory, isHealthy, type Session } from './inventory.js';
import type { Holding, Ledger } from './ledger.js';
import { MustWait } from './must-wait.js';
import type { Pinning } from './pinning/index.js';
import type { PodPins } from './pinning/pod-pins.js';
import { Plan, type Shelf, shortage, type Step } from './plan.js';

/** How long a pod lets an earlier one finish choosing among the same devices. */
const TURN_MS = 1_000;
/** A plugin that is stopping fails its calls a moment before it ends its stream. */
const STOPPING_MS = 1_000;

export interface AllocationParts {
  inventory: Inventory;
  ledger: Ledger;
  pinning?: Pinning | undefined;
  config: Pick<Config, 'topologyManagerPolicy' | 'topologyManagerScope'>;
  /** Devices have been taken or given back. */
  changed: () => void;
  timed: (resource: string, seconds: number) => void;
}

export function noPlugin(resource: string): MustWait {
  const message = `no device plugin serves ${resource}: start its plugin, or look at \`caulk plugins\``;
  return new MustWait('DevicePluginUnavailable', message);
}

/** Gives a pod all of its devices and pins, or none. No lock is held while a plugin is asked. */
export class Allocations {
  readonly #parts: AllocationParts;
  /** By resource. */
  readonly #choices = new KeyedQueue<string>();

  constructor(parts: AllocationParts) {
    this.#parts = parts;
  }

  /** Returns the pod's holding, and whether it is any different. */
  async allocate(
    scope: Scope,
    request: AllocateRequest,
  ): Promise<{ holding: Holding; fresh: boolean }> {
    const { ledger, changed, pinning } = this.#parts;
    const existing = ledger.of(request.run)?.assignments ?? [];
    const stale = this.#replaceable(request, existing);
    const demand = this.#rehearse(request, existing, stale);
    const holding = ledger.of(request.run) ?? ledger.open(request.run, request.pod);
    const pins = pinning?.draft(request.pod.uid, request.containers, scope);
    const plan = this.#plan(request, existing, stale, pins);
    // Set aside by number, not by ID, so that each plugin still chooses among all that are free.
    const promised = new Map(demand);
    const settle = (): void => {
      for (const [resource, count] of plan.taken) {
        promised.set(resource, Math.max(0, (demand.get(resource) ?? 0) - count));
      }
    };
    holding.draft = { assignments: plan.assignments, promised };
    let fresh = false;
    try {
      for (const step of plan.steps()) {
        const take = (preferred?: string[]): Assignment => {
          scope.throwIfAborted();
          const assignment = step.take(preferred);
          settle();
          return assignment;
        };
        const assignment = step.kept ? take() : await this.#choose(scope, step, take);
        fresh ||= !assignment.response;
        assignment.response ??= await this.#callAllocate(scope, assignment);
      }
      scope.throwIfAborted();
      holding.assignments = plan.assignments;
      if (pins) pinning?.commit(request.pod.uid, pins.pins);
      return { holding, fresh };
    } finally {
      ledger.rollBack(holding);
      if (demand.size > 0) changed();
    }
  }

  /** Runs a call, and tells a plugin that has gone from one that has said no. */
  async ask<T>(scope: Scope, resource: string, call: (session: Session) => Promise<T>): Promise<T> {
    const session = this.#serving(resource);
    try {
      const reply = await call(session);
      session.noteCall();
      return reply;
    } catch (error) {
      scope.throwIfAborted();
      if (await hasGone(scope, session, error)) {
        session.lose(messageOf(error));
        throw noPlugin(resource);
      }
      session.noteCall(messageOf(error));
      throw new Error(`${resource}: ${messageOf(error)}`, { cause: error });
    }
  }

  /** The assignments that have lost a device and are not in use, if there are others to give. */
  #replaceable(request: AllocateRequest, existing: readonly Assignment[]): Assignment[] {
    const { containers, starting = [] } = request;
    const lost = existing.filter(({ resource, devices }) => {
      const stock = this.#parts.inventory.get(resource);
      return stock?.serving && [...devices.keys()].some((id) => !isHealthy(stock, id));
    });
    // Containers that hand a device on change it together, or the pod would keep the old one too.
    for (const names of [idleWhile(containers, starting), starting]) {
      const stale = lost.filter(({ container }) => names.includes(container));
      try {
        if (stale.length > 0) this.#rehearse(request, existing, stale);
        return stale;
      } catch (error) {
        if (!(error instanceof MustWait)) throw error;
      }
    }
    return [];
  }

  /** Plans the whole pod without a call. Returns what it would take, or throws `MustWait`. */
  #rehearse(
    request: AllocateRequest,
    existing: readonly Assignment[],
    stale: readonly Assignment[],
  ): Map<string, number> {
    const pins = this.#parts.pinning?.draft(request.pod.uid, request.containers);
    const plan = this.#plan(request, existing, stale, pins);
    for (const step of plan.steps()) if (!step.take().response) this.#serving(step.resource);
    for (const [resource, count] of plan.taken) {
      const available = this.#shelfOf(resource).free.length - this.#parts.ledger.promised(resource);
      if (count > available) throw shortage(resource, count, available);
    }
    return plan.taken;
  }

  #plan(
    { containers }: AllocateRequest,
    existing: readonly Assignment[],
    stale: readonly Assignment[],
    pins: PodPins | undefined,
  ): Plan {
    const { topologyManagerPolicy: policy, topologyManagerScope } = this.#parts.config;
    const shelfOf = (resource: string): Shelf => this.#shelfOf(resource);
    return new Plan({
      containers,
      existing,
      stale,
      shelfOf,
      policy,
      pins,
      alignWholePod: topologyManagerScope === 'pod',
    });
  }

  #serving(resource: string): Session {
    const session = this.#parts.inventory.get(resource)?.serving;
    if (!session || session.scope.aborted) throw noPlugin(resource);
    return session;
  }

  #shelfOf(resource: string): Shelf {
    const { inventory, ledger } = this.#parts;
    const { list } = this.#serving(resource);
    if (!list?.healthy) {
      const message = `no healthy devices present; cannot allocate unhealthy devices ${resource}`;
      throw new MustWait('DevicesUnhealthy', message);
    }
    const holders = ledger.holders(resource);
    const free = healthyIds(inventory.get(resource)).filter((id) => !holders.has(id));
    return { devices: list.devices, free };
  }

  async #choose(
    parent: Scope,
    step: Step,
    take: (preferred?: string[]) => Assignment,
  ): Promise<Assignment> {
    const { resource } = step;
    if (!this.#serving(resource).connection.options.getPreferredAllocationAvailable) return take();
    await using scope = parent.child('choice', resource);
    await this.#awaitTurn(scope, resource);
    const { settled, candidates, limit } = step.choice();
    if (candidates.length === 0) return take();
    const preferred = await this.ask(scope, resource, ({ connection }) => {
      return connection.preferred(scope, [...settled, ...candidates], settled, limit);
    });
    return take(preferred);
  }

  /** Pods that asked at once would all be told the same devices, and all but one get second best. */
  async #awaitTurn(scope: Scope, resource: string): Promise<void> {
    const admitted = new Wakeup();
    const keepTurn = (turn: Scope): Promise<void> => {
      admitted.notify();
      return new Promise((resolve) => turn.onAbort(resolve));
    };
    scope.task('choice-queue', resource, (task) => this.#choices.run(task, resource, keepTurn));
    await admitted.wait(scope, TURN_MS);
  }

  async #callAllocate(scope: Scope, { resource, devices }: Assignment): Promise<Uint8Array> {
    const startedAt = scope.clock.monotonic();
    try {
      const response = await this.ask(scope, resource, ({ connection }) => {
        return connection.allocate(scope, [...devices.keys()]);
      });
      return ContainerAllocateResponse.encode(response).finish();
    } finally {
      this.#parts.timed(resource, (scope.clock.monotonic() - startedAt) / 1000);
    }
  }
}

async function hasGone(scope: Scope, session: Session, error: unknown): Promise<boolean> {
  if (!session.connection.connected) return true;
  if (!hasStatus((error as Error).cause, status.UNAVAILABLE, status.CANCELLED)) return false;
  const ended = new Wakeup();
  const unhook = session.scope.onAbort(ended.notify);
  return ended.wait(scope, STOPPING_MS).finally(unhook);
}
