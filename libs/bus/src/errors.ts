export type BusErrorCode =
  /** The broker or the owner is away. Ask again later. */
  | 'unavailable'
  /** The owner is there, but does not know its state yet. This never means "nothing there". */
  | 'not-ready'
  | 'timeout'
  /** A message failed its schema or a size limit. */
  | 'invalid'
  /** The broker refused the credentials. */
  | 'denied'
  /** The handler threw. The message is its own. */
  | 'failed';

export class BusError extends Error {
  override readonly name = 'BusError';
  readonly code: BusErrorCode;

  constructor(code: BusErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** What went wrong with no caller to tell. The bus has gone on. */
export interface BusNotice {
  kind: 'disconnected' | 'reconnected' | 'denied' | 'invalid' | 'dropped' | 'history';
  message: string;
}
