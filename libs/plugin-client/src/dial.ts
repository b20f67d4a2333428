import type { Channel, Sockets } from '@caulk/env';
import { TimeoutError } from '@caulk/scope';
import type { Client } from '@grpc/grpc-js';
import { causeOf } from './errors.js';

/** Waits for a plugin's socket to speak gRPC. A failure says what to look at. */
export async function dial<C extends Client>(
  sockets: Sockets,
  connection: Channel<C>,
  what: string,
  timeoutMs: number,
): Promise<void> {
  try {
    await connection.ready({ timeoutMs });
  } catch (error) {
    let mend = '';
    if (error instanceof TimeoutError) {
      mend = sockets.incarnation(connection.address)
        ? ': start the plugin, or remove the socket if it is left over'
        : ': there is no socket at that path, so listen there before registering';
    }
    throw new Error(`failed to dial ${what}: ${causeOf(error)}${mend}`, { cause: error });
  }
}
