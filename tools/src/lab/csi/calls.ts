import type { status } from '@caulk/grpc';
import type { IdentityService, NodeService } from '@caulk/proto/csi';

export type CsiMethod = keyof typeof NodeService | keyof typeof IdentityService;

export interface CsiCall {
  method: CsiMethod;
  /** Empty for a call that names no volume. */
  handle: string;
  request: object;
  /** When it came, by `performance.now()`. */
  at: number;
  /** Absent while the driver is at work on it. */
  outcome?: status;
  /** Whether its caller left before the answer. */
  abandoned: boolean;
}
