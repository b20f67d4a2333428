import type { Followed } from '@caulk/bus';
import {
  type AllocateReply,
  type AllocateRequest,
  devicesAllocated,
  devicesReleased,
  heldForRun,
  type HoldingEvent,
  type Runs,
  runsSnapshot,
} from '@caulk/contracts';
import { quote } from '@caulk/plugin-client';
import { messageOf, NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { type AllocationParts, Allocations, noPlugin } from './allocation.js';
import type { Assignment } from './checkpoint-format.js';
import type { KeptFile } from './kept-file.js';
import { isHealthy } from './inventory.js';
import type { Holding } from './ledger.js';
import { mergeResponses } from './merge.js';
import { MustWait } from './must-wait.js';

const MAX_EVENT_IDS = 100;

type Waiting = Extract<AllocateReply, { outcome: 'waiting' }>;

/** Answers pod-runner, and follows its runs to learn when devices are free again. */
export class Allocator {
  readonly runs: Followed<Runs>;
  readonly #service: Service;
  readonly #parts: AllocationParts;
  readonly #checkpoint: KeptFile;
  readonly #allocations: Allocations;
  readonly #underWay = new ScopedMap<number, Promise<AllocateReply>>();
  /** Devices that have been seen healthy since this service started, and so since the last boot. */
  readonly #proven = new WeakSet<Assignment['devices']>();
  #following = false;

  constructor(service: Service, parts: AllocationParts, checkpoint: KeptFile) {
    this.#service = service;
    this.#parts = parts;
    this.#checkpoint = checkpoint;
    this.#allocations = new Allocations(parts);
    this.runs = service.bus.follow(service.scope, runsSnapshot, (runs) => this.#follow(runs));
  }

  async allocate(request: AllocateRequest, call: Scope): Promise<AllocateReply> {
    const { run, pod, askedAt } = request;
    await this.#catchUp(run, call);
    const runs = this.runs.current;
    if (!runs) return runsUnknown();
    const listed = runs.runs.find((each) => each.run === run);
    if (listed ? listed.pod.uid !== pod.uid : run <= runs.highest) return finished(run);
    const { ledger } = this.#parts;
    if (ledger.holdings().some((each) => each.pod.uid === pod.uid && each.run !== run)) {
      return waiting(
        new MustWait('DevicesUnavailable', 'an earlier copy of the pod still has its devices'),
      );
    }
    // The containers of a request that comes late, or twice, may be running by now.
    const isLate = askedAt !== undefined && askedAt <= (ledger.of(run)?.askedAt ?? -1);
    const current = isLate ? { ...request, starting: [] } : request;
    const misfit = ledger.releaseMisfit(current);
    if (misfit) this.#afterChange([misfit]);
    const reply = await call.wait(this.#underWay.get(run) ?? this.#begin(current), NO_DEADLINE);
    if (reply.outcome !== 'allocated') return reply;
    const holding = ledger.of(run);
    if (holding) holding.askedAt = Math.max(holding.askedAt ?? 0, askedAt ?? 0);
    // If this fails the run keeps its devices, and a repeat of the request writes again.
    await call.wait(
      Promise.all([this.#checkpoint.flush(), this.#parts.pinning?.flush()]),
      NO_DEADLINE,
    );
    return reply;
  }

  async preStart(
    run: number,
    container: string,
    call: Scope,
  ): Promise<{ outcome: 'ready' } | Waiting> {
    const { ledger } = this.#parts;
    if (!ledger.of(run)) await this.#catchUp(undefined, call);
    if (!this.runs.current) return runsUnknown();
    const holding = ledger.of(run);
    if (!holding)
      throw new Error(`run ${run} holds no devices: it has finished, or has yet to allocate`);
    const own = holding.assignments.filter((each) => each.container === container);
    try {
      for (const { resource, devices } of own.filter((each) => this.#needsPreStart(each))) {
        await this.#allocations.ask(call, resource, ({ connection }) => {
          return connection.preStart(call, [...devices.keys()]);
        });
      }
      return { outcome: 'ready' };
    } catch (error) {
      if (error instanceof MustWait) return waiting(error);
      throw error;
    }
  }

  /** Throws `MustWait` while the container must not start. */
  #needsPreStart({ resource, devices }: Assignment): boolean {
    const stock = this.#parts.inventory.get(resource);
    if (!stock?.list) throw noPlugin(resource);
    const gone = [...devices.keys()].find((id) => !stock.list?.devices.has(id));
    if (gone !== undefined && stock.serving) {
      const message = `the device ${quote(gone)} of ${resource} is gone, and no other is free: bring it back, or free one`;
      throw new MustWait('DevicesUnhealthy', message);
    }
    if (!this.#proven.has(devices)) {
      if (!stock.serving) throw noPlugin(resource);
      const absent = [...devices.keys()].find((id) => !isHealthy(stock, id));
      if (absent !== undefined) {
        const message = `the device ${quote(absent)} of ${resource} has not come back healthy: mend it, or free another`;
        throw new MustWait('DevicesUnhealthy', message);
      }
      this.#proven.add(devices);
    }
    return stock.needsPreStart;
  }

  /** The hint that a run has begun may still be on its way. */
  async #catchUp(run: number | undefined, call: Scope): Promise<void> {
    if (this.runs.current?.runs.some((each) => each.run === run)) return;
    await call.wait(this.runs.refresh(), NO_DEADLINE).catch(() => call.throwIfAborted());
  }

  /** The work outlives the request, so that a repeat joins it and the plugin is asked once. */
  #begin(request: AllocateRequest): Promise<AllocateReply> {
    const { run } = request;
    const scope = this.#service.scope.child('allocation', `run ${run}`, {
      heldFor: heldForRun(run),
    });
    const reply = this.#allocate(scope, request).finally(() => {
      scope.end();
      // A pod is passed over while its allocation is under way.
      this.#followPins(this.runs.current);
    });
    this.#underWay.set(scope, run, reply);
    return reply;
  }

  async #allocate(scope: Scope, request: AllocateRequest): Promise<AllocateReply> {
    const { bus, log, scope: service } = this.#service;
    const { run, pod } = request;
    const known = new Set(this.#parts.ledger.of(run)?.assignments.map(({ devices }) => devices));
    try {
      const { holding, fresh } = await this.#allocations.allocate(scope, request);
      const merged = request.containers.map(({ name }) =>
        mergeResponses(name, holding.assignments),
      );
      for (const { devices } of holding.assignments)
        if (!known.has(devices)) this.#proven.add(devices);
      if (fresh) {
        this.#checkpoint.changed();
        bus.publish(devicesAllocated, eventOf(holding));
        for (const { container, conflicts } of merged.filter((each) => each.conflicts.length > 0)) {
          log.warn(
            { run, pod, container: container.name, conflicts },
            'device plugins disagree, and the first resource by name wins',
          );
        }
      }
      return { outcome: 'allocated', containers: merged.map(({ container }) => container) };
    } catch (error) {
      service.throwIfAborted();
      if (scope.aborted) return finished(run);
      if (error instanceof MustWait) return waiting(error);
      log.warn({ run, pod }, `could not allocate devices: ${messageOf(error)}`);
      // A pod that has devices may be running on them, and is not failed for a lost response.
      if (known.size > 0) throw error;
      return { outcome: 'failed', message: messageOf(error) };
    }
  }

  #follow(runs: Runs): void {
    const { released, changed } = this.#parts.ledger.follow(runs);
    if (changed) this.#afterChange(released);
    else if (!this.#following) this.#parts.changed();
    this.#following = true;
    this.#followPins(runs);
  }

  #followPins(runs: Runs | undefined): void {
    const { pinning, ledger } = this.#parts;
    if (!runs || this.#service.scope.aborted) return;
    pinning?.follow(runs, (run, name) =>
      (ledger.of(run)?.assignments ?? [])
        .filter(({ container }) => container === name)
        .flatMap(({ devices }) => [...devices.values()].flat()),
    );
  }

  #afterChange(released: readonly Holding[]): void {
    for (const holding of released) {
      if (holding.run !== undefined) this.#underWay.ownerOf(holding.run)?.end();
      if (holding.assignments.length > 0)
        this.#service.bus.publish(devicesReleased, eventOf(holding));
    }
    this.#checkpoint.changed();
    this.#parts.changed();
  }
}

function waiting({ reason, message }: MustWait): Waiting {
  return { outcome: 'waiting', reason, message };
}

function runsUnknown(): Waiting {
  const message = 'device-manager has yet to hear from pod-runner which devices are in use';
  return waiting(new MustWait('DeviceManagerNotReady', message));
}

function finished(run: number): AllocateReply {
  return { outcome: 'failed', message: `run ${run} has finished` };
}

function eventOf({ run, pod, assignments }: Holding): HoldingEvent {
  const resources = [...new Set(assignments.map(({ resource }) => resource))];
  const devices = resources.map((resource) => {
    const own = assignments.filter((each) => each.resource === resource);
    const ids = [...new Set(own.flatMap((each) => [...each.devices.keys()]))];
    return { resource, ids: ids.slice(0, MAX_EVENT_IDS), count: ids.length };
  });
  return { run, pod, devices };
}
