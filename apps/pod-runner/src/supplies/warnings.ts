import { fullName, type Pod } from '@caulk/pod-spec';
import type { Service } from '@caulk/service';

/** For what is wrong with a pod that runs all the same. */
export function warnAbout(
  { log }: Pick<Service, 'bus' | 'log'>,
  pod: Pod,
  reason: string,
  message: string,
): void {
  log.warn({ pod: fullName(pod), reason }, message);
}
