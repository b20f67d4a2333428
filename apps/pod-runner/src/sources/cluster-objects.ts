import { runtimeHandlerOf } from '@caulk/contracts';
import { isScheduled, type Pod } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';

/** A static pod must start with no API server, so its class's name is taken for the handler's. */
export async function runtimeHandlerFor({ bus }: Service, scope: Scope, pod: Pod): Promise<string> {
  const { runtimeClassName } = pod.spec;
  if (runtimeClassName === undefined || !isScheduled(pod)) return runtimeClassName ?? '';
  const { handler } = await bus
    .request(runtimeHandlerOf, { runtimeClassName }, { signal: scope.signal })
    .catch((cause: unknown) => {
      throw new Error(`cannot read the RuntimeClass ${runtimeClassName}: ${messageOf(cause)}`, {
        cause,
      });
    });
  if (handler === undefined)
    throw new Error(`there is no RuntimeClass ${runtimeClassName}: create it`);
  return handler;
}
