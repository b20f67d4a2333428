import type { Env } from '@caulk/env';
import { EventsClient, TaskExit } from '@caulk/proto/containerd-events';
import type { Scope } from '@caulk/scope';

/** containerd keeps what it runs for CRI in this namespace. */
const FILTER = 'namespace=="k8s.io",topic=="/tasks/exit"';

/**
 * Tells of each exit of a container or sandbox, until the stream ends. CRI has no such stream
 * before containerd 1.7, and there two readers would take events from each other.
 */
export async function readExits(
  scope: Scope,
  { sockets }: Env,
  endpoint: string,
  onExit: (id: string) => void,
): Promise<void> {
  await using connection = sockets.connect(scope, EventsClient, endpoint);
  for await (const { event } of connection.stream('subscribe', { filters: [FILTER] })) {
    if (!event) continue;
    const { containerId, id } = TaskExit.decode(event.value);
    // The others are the exits of exec probes and sessions.
    if (id === containerId) onExit(id);
  }
}
