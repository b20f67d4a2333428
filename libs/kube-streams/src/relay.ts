import type { Duplex } from 'node:stream';
import { messageOf, NO_DEADLINE, type Scope } from '@caulk/scope';
import { CLIENT_GONE, type Ending, SHUTDOWN, StreamEndedError } from './ending.js';
import type { Limits } from './limits.js';
import { Watchdog } from './watchdog.js';
import type { Agreement } from './wire/upgrade.js';

/** Payload bytes so far, as the client sees them. The relay adds to it. */
export interface Traffic {
  bytesIn: number;
  bytesOut: number;
}

export interface RelayOptions {
  limits?: Partial<Limits>;
  /** Cuts the stream. The client is told the reason's message. */
  signal?: AbortSignal;
  traffic?: Traffic;
  /** The upgrade has been answered. */
  onAccept?: (agreement: Agreement) => void;
}

/** Calls `cut` when the caller's signal aborts. */
export function onCut(
  scope: Scope,
  signal: AbortSignal | undefined,
  cut: (ending: Ending) => void,
): void {
  if (!signal) return;
  const listener = (): void => cut({ reason: 'cut', message: messageOf(signal.reason) });
  if (signal.aborted) {
    listener();
    return;
  }
  signal.addEventListener('abort', listener);
  scope.defer(() => signal.removeEventListener('abort', listener), 'listener');
}

export function idleWatchdog(
  scope: Scope,
  { idleTimeoutMs }: Limits,
  cut: (ending: Ending) => void,
): Watchdog {
  const message = `the stream carried no data for ${idleTimeoutMs / 1000} s`;
  const watchdog = new Watchdog(scope, idleTimeoutMs, () => cut({ reason: 'idle', message }));
  watchdog.touch();
  return watchdog;
}

/** Runs a step that comes before the upgrade is answered. It aborts if the client leaves. */
export async function whileClientWaits<T>(
  owner: Scope,
  socket: Duplex,
  signal: AbortSignal | undefined,
  step: (scope: Scope) => Promise<T>,
): Promise<T> {
  await using scope = owner.child('stream-setup').endWith(signal);
  const leave = (): void => scope.end(new StreamEndedError(CLIENT_GONE));
  if (!socket.readable) leave();
  scope.on(socket, 'end', leave);
  scope.on(socket, 'close', leave);
  scope.throwIfAborted();
  return await scope.wait(step(scope), NO_DEADLINE);
}

/** The ending that a failure before the upgrade stands for. Any other is the caller's to answer. */
export function endingOf(scope: Scope, error: unknown): Ending {
  if (error instanceof StreamEndedError) return error.ending;
  if (scope.aborted) return SHUTDOWN;
  throw error;
}
