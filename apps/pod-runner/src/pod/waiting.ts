/** A pod or container cannot start yet. Its status shows the reason and message, and it is retried. */
export class WaitingError extends Error {
  override readonly name = 'WaitingError';
  /** The kubelet's word for it, such as `ErrImagePull`. */
  readonly reason: string;
  /** When to try again, where the thrower keeps a backoff of its own. */
  readonly retryAfterMs: number | undefined;

  constructor(reason: string, message: string, retryAfterMs?: number) {
    super(message);
    this.reason = reason;
    this.retryAfterMs = retryAfterMs;
  }
}

/** A scheduled pod that the node cannot run. It fails, so that its controller tries elsewhere. */
export class Rejection extends WaitingError {}

/** A wait that a change in the node's devices, or device-manager's return, may end. */
export class DeviceWait extends WaitingError {}
