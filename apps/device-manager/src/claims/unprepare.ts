import { claimUnprepared } from '@caulk/contracts';
import { unprepareDraClaims } from '@caulk/plugin-client/dra';
import { messageOf, NO_DEADLINE, retry, type Scope, ScopedMap } from '@caulk/scope';
import { catchUp, type ClaimContext, mayRun } from './context.js';
import { type ClaimRecord, keyOf, type Part } from './record.js';

const ANSWER_MS = 5_000;
const BACKOFF = { firstDelayMs: 200, maxDelayMs: 10_000 };

/** Takes pods out of their claims, and unprepares each claim after its last pod. */
export class Unpreparer {
  readonly #context: ClaimContext;
  /** The end of each unprepare that is under way. */
  readonly #underWay = new ScopedMap<ClaimRecord, Promise<void>>();

  constructor(context: ClaimContext) {
    this.#context = context;
  }

  /** Resolves to what the pod still waits for. */
  async answer(call: Scope, uid: string): Promise<string[]> {
    const { runs } = this.#context;
    // Even if it holds nothing: while it is listed here, a late request could still prepare.
    if (mayRun(runs, uid)) await catchUp(call, runs);
    if (mayRun(runs, uid)) return ['device-manager to learn that the pod has stopped'];
    const held = this.#heldBy(uid);
    const saved = this.release(uid);
    const ends = held.flatMap((record) => this.#underWay.get(record) ?? []);
    await call.wait(Promise.all([saved, ...ends]), ANSWER_MS).catch(() => call.throwIfAborted());
    return this.#heldBy(uid).map(waitOf);
  }

  /** For a pod that has ended. The drivers' calls go on after this resolves. */
  async release(uid: string): Promise<void> {
    const { demands, service } = this.#context;
    demands.delete(uid);
    const held = this.#heldBy(uid).filter(({ unpreparing }) => !unpreparing);
    if (held.length === 0) return;
    const last = held.filter(({ pods }) => pods.size === 1);
    for (const record of held) {
      if (last.includes(record)) record.unpreparing = true;
      else record.pods.delete(uid);
    }
    if (last.length > 0) {
      service.scope.task('claim-unprepare', uid, async (task) => {
        const ended = this.#unprepare(task, uid, last);
        for (const record of last) this.#underWay.set(task, record, ended);
        await ended;
      });
    }
    if (last.length < held.length) await this.#trySave();
  }

  #heldBy(uid: string): ClaimRecord[] {
    return [...this.#context.records.values()].filter(({ pods }) => pods.has(uid));
  }

  /** A full disk must not keep a pod: the write is tried again, and a repeat of the undo is safe. */
  #trySave(): Promise<void> {
    return this.#context.save().catch(() => undefined);
  }

  async #unprepare(scope: Scope, uid: string, records: ClaimRecord[]): Promise<void> {
    const { drivers, service, metrics } = this.#context;
    const names = new Set(records.flatMap(({ parts }) => [...parts.keys()]));
    // A claim with no devices has no driver to call.
    if (records.some(({ parts }) => parts.size === 0)) await this.#drop(records);
    await Promise.all(
      [...names].map(async (driver) => {
        const own = records.flatMap(({ parts }) => parts.get(driver) ?? []);
        // A prepare ends by its own deadline.
        await scope.wait(Promise.all(own.flatMap(({ call }) => call ?? [])), NO_DEADLINE);
        for (const part of own) part.failure = undefined;
        let said = false;
        const onFailure = (error: unknown): void => {
          if (!said) service.log.warn({ podUid: uid }, `${messageOf(error)}. Still trying`);
          said = true;
        };
        const wakeup = drivers.arrivals(scope, driver);
        await retry(scope, { ...BACKOFF, wakeup, onFailure }, (attempt) =>
          metrics.operation('Unprepare', this.#call(attempt, driver, uid, records)),
        );
      }),
    );
  }

  async #call(scope: Scope, driver: string, uid: string, records: ClaimRecord[]): Promise<void> {
    const { drivers, service, metrics } = this.#context;
    const batch = new Map<ClaimRecord, Part>();
    for (const record of records) {
      const part = record.parts.get(driver);
      if (part && part.state !== 'unprepared') batch.set(record, part);
    }
    const fail = (part: Part, cause: string): void => {
      part.failure = `cannot unprepare with DRA driver ${driver}: ${cause}`;
    };
    try {
      const endpoint = drivers.get(driver);
      const claims = [...batch.keys()].map(({ claim }) => claim);
      const answered = unprepareDraClaims(scope, service.env, endpoint, claims);
      const results = await metrics.call('Unprepare', driver, endpoint, answered);
      for (const [{ claim, pods }, part] of batch) {
        const error = results.get(claim.uid)?.error;
        if (error) {
          fail(part, error);
          continue;
        }
        Object.assign(part, { state: 'unprepared', devices: undefined, failure: undefined });
        const pod = { uid, name: pods.get(uid) ?? '', namespace: claim.namespace };
        service.bus.publish(claimUnprepared, { claim, driver, pod });
      }
    } catch (error) {
      for (const part of batch.values()) fail(part, messageOf(error));
    }
    scope.throwIfAborted();
    await this.#drop(records);
    const failure = [...batch.values()].find((part) => part.failure)?.failure;
    if (failure) throw new Error(failure);
  }

  /** Forgets those that every driver has unprepared. */
  async #drop(candidates: ClaimRecord[]): Promise<void> {
    const { records, changed } = this.#context;
    for (const record of candidates) {
      const key = keyOf(record.claim);
      const isUndone = [...record.parts.values()].every(({ state }) => state === 'unprepared');
      if (isUndone && records.get(key) === record) records.delete(key);
    }
    changed();
    await this.#trySave();
  }
}

export function waitOf({ claim, parts }: ClaimRecord): string {
  const waits = [...parts].flatMap(([driver, { state, call, failure }]) => {
    if (state === 'unprepared') return [];
    const method = call ? 'NodePrepareResources' : 'NodeUnprepareResources';
    return (!call && failure) || `waiting for DRA driver ${driver} to answer ${method}`;
  });
  return `ResourceClaim ${claim.name}: ${waits.join('; ')}`;
}
