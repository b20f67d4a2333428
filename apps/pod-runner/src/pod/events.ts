import { podWarning } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import type { Service } from '@caulk/service';
import { announce, shortened } from '../run/announce.js';

/** For what is wrong with a pod that runs all the same. */
export function warnAbout(
  service: Pick<Service, 'bus' | 'log'>,
  { metadata: { uid, name, namespace } }: Pod,
  reason: string,
  message: string,
): void {
  const payload = { pod: { uid, name, namespace }, reason, message: shortened(message) };
  announce(service, podWarning, payload, 'warn');
}
