import { BusError } from '@caulk/bus';
import { isNotFound } from '@caulk/cri';
import { hasStatus, status } from '@caulk/grpc';
import { UpgradeError } from '@caulk/kube-streams';
import { messageOf } from '@caulk/scope';

const REASONS: Partial<Record<number, string>> = {
  400: 'BadRequest',
  401: 'Unauthorized',
  403: 'Forbidden',
  404: 'NotFound',
  405: 'MethodNotAllowed',
  410: 'Expired',
  413: 'RequestEntityTooLarge',
  422: 'Invalid',
  429: 'TooManyRequests',
  503: 'ServiceUnavailable',
};

export class HttpError extends Error {
  override readonly name = 'HttpError';
  readonly status: number;
  readonly headers: Record<string, string>;

  constructor(code: number, message: string, headers: Record<string, string> = {}) {
    super(message);
    this.status = code;
    this.headers = headers;
  }
}

export function toHttpError(error: unknown): HttpError {
  if (error instanceof HttpError) return error;
  const message = messageOf(error);
  if (error instanceof UpgradeError) return new HttpError(error.status, message, error.headers);
  if (error instanceof BusError) return new HttpError(503, `the pods are not known: ${message}`);
  if (isNotFound(error)) return new HttpError(404, message);
  if (hasStatus(error, status.RESOURCE_EXHAUSTED)) {
    return new HttpError(429, message, { 'Retry-After': '60' });
  }
  return new HttpError(500, message);
}

/** The error as an API server would put it. */
export function statusOf({ status: code, message }: HttpError): object {
  const reason = REASONS[code] ?? 'InternalError';
  return {
    kind: 'Status',
    apiVersion: 'v1',
    metadata: {},
    status: 'Failure',
    message,
    reason,
    code,
  };
}
