import { type ServiceError, status } from '@grpc/grpc-js';

/** Thrown by a handler to answer with a chosen status. Any other error answers UNKNOWN. */
export class GrpcError extends Error {
  override readonly name = 'GrpcError';
  readonly code: status;
  readonly details: string;

  constructor(code: status, details: string) {
    super(details);
    this.code = code;
    this.details = details;
  }
}

/** Whether a call failed with a gRPC status, or with one of the given ones. */
export function hasStatus(
  error: unknown,
  ...codes: status[]
): error is Error & Pick<ServiceError, 'code' | 'details'> {
  if (!(error instanceof Error && 'details' in error && 'code' in error)) return false;
  return (
    typeof error.code === 'number' && (codes.length === 0 || new Set<number>(codes).has(error.code))
  );
}

export { status };
