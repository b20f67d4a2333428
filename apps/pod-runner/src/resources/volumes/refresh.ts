import { fullName, type Pod } from '@caulk/pod-spec';
import { backoffMs, messageOf, type Scope, Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { warnAbout } from '../../pod/events.js';
import { MissingError } from '../../pod/object-content.js';
import { type Objects, Reader } from '../../pod/objects.js';

const BACKOFF = { firstDelayMs: 1_000, maxDelayMs: 30_000 };
/** Also how soon a token is renewed after the clock has jumped, as it does after a suspend. */
const LONGEST_WAIT_MS = 30_000;
/** Fewer failures in a row than this may be no more than a restart of cluster-link. */
const STUBBORN_FAILURES = 5;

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

export function refreshed(
  reader: Reader,
  errors: Error[],
  last: Refreshed,
  now: number,
): Refreshed {
  const failures = errors.length > 0 ? last.failures + 1 : 0;
  const telling = errors.filter(
    ({ cause }) => cause instanceof MissingError || failures >= STUBBORN_FAILURES,
  );
  const retryMs = backoffMs(BACKOFF, failures);
  const renewAt = Math.max(reader.renewAt, now + BACKOFF.firstDelayMs);
  return {
    versions: reader.versions,
    dueAt: failures > 0 ? Math.min(now + retryMs, renewAt) : renewAt,
    failures,
    complaint: telling.length > 0 ? telling.map(messageOf).join('; ') : undefined,
  };
}

/** Rewrites a pod's volumes now, and again when an object changes or a token is due. */
export async function keepCurrent(
  scope: Scope,
  service: Service,
  objects: Objects,
  pod: Pod,
  rewrite: Rewrite,
): Promise<never> {
  const wakeup = new Wakeup();
  let last: Refreshed = { versions: new Map(), dueAt: 0, failures: 0, complaint: undefined };
  objects.onChange(scope, (returned) => {
    if (returned && last.failures > 0) last.dueAt = 0;
    wakeup.notify();
  });
  service.addProblems(scope, () =>
    last.complaint ? [`pod ${fullName(pod)} keeps its old files: ${last.complaint}`] : [],
  );
  for (;;) {
    const outdated = [...last.versions].some(
      ([key, version]) => objects.versionOf(key) !== version,
    );
    if (outdated || scope.clock.now() >= last.dueAt) {
      const reader = new Reader(objects, scope, pod);
      const errors = await rewrite(reader);
      scope.throwIfAborted();
      const next = refreshed(reader, errors, last, scope.clock.now());
      if (next.complaint && !last.complaint) {
        warnAbout(service, pod, 'FailedMount', `the old files are kept: ${next.complaint}`);
      }
      last = next;
    }
    await wakeup.wait(scope, Math.min(last.dueAt - scope.clock.now(), LONGEST_WAIT_MS));
  }
}
