import { EventEmitter } from 'node:events';
import { objectVersionsSnapshot } from '@caulk/contracts';
import { fullName, type Pod } from '@caulk/pod-spec';
import { messageOf, type Scope, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { MissingError } from '../../pod/object-content.js';
import { keyOf, Reader } from '../../pod/objects.js';
import { warnAbout } from '../../pod/events.js';

const FIRST_RETRY_MS = 1_000;
/** Also how soon a token is renewed after the clock has jumped, as it does after a suspend. */
const LONGEST_WAIT_MS = 30_000;
/** Fewer failures in a row than this may be no more than a restart of cluster-link. */
const STUBBORN_FAILURES = 5;

export type RefreshService = Pick<Service, 'scope' | 'config' | 'log' | 'bus' | 'addProblems'>;

/** Rewrites a pod's volumes, and resolves to the failure of each that stays as it was. */
export type Rewrite = (reader: Reader) => Promise<Error[]>;

/** What a refresh leaves behind: enough to tell when the next is due, and no content. */
export interface Refreshed {
  versions: Reader['versions'];
  dueAt: number;
  failures: number;
  /** Set if the failure is worth a word. */
  complaint: string | undefined;
}

export function outcomeOf(
  reader: Reader,
  errors: Error[],
  last: Refreshed,
  now: number,
): Refreshed {
  const failures = errors.length > 0 ? last.failures + 1 : 0;
  const telling = errors.filter(
    ({ cause }) => cause instanceof MissingError || failures >= STUBBORN_FAILURES,
  );
  const retryMs = Math.min(FIRST_RETRY_MS * 2 ** (failures - 1), LONGEST_WAIT_MS);
  const renewAt = Math.max(reader.renewAt, now + FIRST_RETRY_MS);
  return {
    versions: reader.versions,
    dueAt: failures > 0 ? Math.min(now + retryMs, renewAt) : renewAt,
    failures,
    complaint: telling.length > 0 ? telling.map(messageOf).join('; ') : undefined,
  };
}

/** Decides when pods' volumes are rewritten: when an object changes, or a token is due. */
export class Refresher {
  readonly #service: RefreshService;
  readonly #events = new EventEmitter().setMaxListeners(0);
  #versions = new Map<string, string>();

  constructor(service: RefreshService) {
    this.#service = service;
    if (service.config.kubeconfig === undefined) return;
    service.bus.follow(service.scope, objectVersionsSnapshot, ({ objects }) => {
      this.#versions = new Map(objects.map((object) => [keyOf(object), object.version]));
      this.#events.emit('versions');
    });
  }

  /** The pod's volumes have been made, perhaps from objects that have changed since. */
  notePrepared(uid: string): void {
    this.#events.emit(`prepared ${uid}`);
  }

  async keepCurrent(owner: Scope, pod: Pod, rewrite: Rewrite): Promise<never> {
    await using scope = owner.child('volume-refresh');
    const service = this.#service;
    const wakeup = new Wakeup();
    let last: Refreshed = { versions: new Map(), dueAt: 0, failures: 0, complaint: undefined };
    const asked = { now: false };
    const refreshNow = (): void => {
      asked.now = true;
      wakeup.notify();
    };
    scope.on(this.#events, 'versions', wakeup.notify);
    scope.on(this.#events, `prepared ${pod.metadata.uid}`, refreshNow);
    service.bus.onReturn(scope, objectVersionsSnapshot.owner, () => {
      if (last.failures > 0) refreshNow();
    });
    service.addProblems(scope, () =>
      last.complaint ? [`pod ${fullName(pod)} keeps its old files: ${last.complaint}`] : [],
    );
    for (;;) {
      if (asked.now || Date.now() >= last.dueAt || this.#isOutdated(last)) {
        asked.now = false;
        last = await this.#refresh(scope, pod, rewrite, last);
      }
      await wakeup.wait(scope, Math.min(last.dueAt - Date.now(), LONGEST_WAIT_MS));
    }
  }

  #isOutdated({ versions }: Refreshed): boolean {
    return [...versions].some(([key, version]) => this.#versions.get(key) !== version);
  }

  async #refresh(scope: Scope, pod: Pod, rewrite: Rewrite, last: Refreshed): Promise<Refreshed> {
    const reader = new Reader(this.#service, scope, pod);
    const errors = await rewrite(reader);
    scope.throwIfAborted();
    const next = outcomeOf(reader, errors, last, Date.now());
    if (next.complaint && !last.complaint) {
      warnAbout(this.#service, pod, 'FailedMount', `the old files are kept: ${next.complaint}`);
    }
    return next;
  }
}
