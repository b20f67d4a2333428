import { defineEvent } from '@caulk/bus';
import type { Scope } from '@caulk/scope';
import { EVENT_HISTORY } from '@caulk/service';
import { joinAgentBus } from '../driver/agent-bus.js';

const PAYLOAD_BYTES = 250;
const BATCH = 500;
const filler = defineEvent({ owner: 'soak', name: 'filler', payload: { parse: String } });

/**
 * The broker takes a step in size when its history is full and it starts to discard. A node spends
 * most of its life past that step, so the soak starts there.
 */
export async function fillHistory(parent: Scope): Promise<void> {
  await using scope = parent.child('fill-history');
  const bus = await joinAgentBus(scope);
  const payload = 'x'.repeat(PAYLOAD_BYTES);
  for (let sent = 0; sent < EVENT_HISTORY.maxBytes; sent += BATCH * PAYLOAD_BYTES) {
    for (let count = 0; count < BATCH; count++) bus.publish(filler, payload);
    await bus.flush();
    // JetStream queues what it has not stored yet, without bound.
    await scope.sleep(10);
  }
}
