export type EndReason =
  /** The command ended, or every forwarded connection did. */
  | 'completed'
  /** The client closed in good order. */
  | 'client-closed'
  | 'client-gone'
  /** The client answered no ping. */
  | 'client-silent'
  | 'client-stalled'
  | 'protocol-error'
  /** The client did not open its streams in time. */
  | 'open-timeout'
  | 'runtime-gone'
  | 'idle'
  /** The caller's signal aborted. */
  | 'cut'
  /** The owning scope closed. */
  | 'shutdown';

export interface Ending {
  reason: EndReason;
  message: string;
}

/** The peer sent what the protocol does not allow, or more than a limit does. */
export class ProtocolError extends Error {
  override readonly name = 'ProtocolError';
}

/** A stream ended before it was fully open. */
export class StreamEndedError extends Error {
  override readonly name = 'StreamEndedError';
  readonly ending: Ending;

  constructor(ending: Ending) {
    super(ending.message);
    this.ending = ending;
  }
}

export const SHUTDOWN: Ending = { reason: 'shutdown', message: 'the server is shutting down' };
export const CLIENT_GONE: Ending = { reason: 'client-gone', message: 'the connection was lost' };
