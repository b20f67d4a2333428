export interface Limits {
  /** How long a client has to open its streams, and a runtime to answer. */
  openTimeoutMs: number;
  /** How long a stream may carry no payload. Pings do not count. 0 is for ever. */
  idleTimeoutMs: number;
  /** How long a client may read nothing, or answer no ping. */
  stallTimeoutMs: number;
  /** The same where the stall holds up others: an attached container, or a port-forward. */
  blockingStallTimeoutMs: number;
  /** How long the other side gets to take its last bytes, once a stream has been cut. */
  lingerMs: number;
  /** Forwarded connections in one port-forward. */
  maxForwardedConnections: number;
  /** The size of one WebSocket message. */
  maxMessageBytes: number;
}

export const DEFAULT_LIMITS: Readonly<Limits> = {
  openTimeoutMs: 30_000,
  idleTimeoutMs: 4 * 3_600_000,
  stallTimeoutMs: 60_000,
  blockingStallTimeoutMs: 15_000,
  lingerMs: 1_000,
  maxForwardedConnections: 256,
  maxMessageBytes: 4 * 1024 * 1024,
};
