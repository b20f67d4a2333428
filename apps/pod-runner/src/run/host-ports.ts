import { dropsHostPorts, NO_HOST_PORTS } from '@caulk/cri';
import { retry, type Scope } from '@caulk/scope';
import { portMappings } from '../cri/network.js';
import type { RunState } from './state.js';

const RETRY_DELAYS = { firstDelayMs: 500, maxDelayMs: 5_000 };

/** A runtime whose network cannot map host ports starts the pod without them, and says nothing. */
export async function checkHostPorts(scope: Scope, state: RunState): Promise<void> {
  const { runtime } = state.context;
  const { pod } = state.record;
  const ports = portMappings(pod).flatMap(({ hostPort }) => hostPort || []);
  if (pod.spec.hostNetwork || ports.length === 0) return;
  for (let checked: string | undefined; ;) {
    await state.until(scope, () => state.record.sandbox?.id !== checked);
    checked = state.record.sandbox?.id;
    const dropped = await retry(scope, RETRY_DELAYS, ({ signal }) =>
      dropsHostPorts(runtime, signal),
    );
    const message = `host port ${ports.join(', ')} leads nowhere, as ${NO_HOST_PORTS}. Then start the pod anew`;
    state.fallShort('HostPortNotMapped', dropped ? message : undefined);
  }
}
