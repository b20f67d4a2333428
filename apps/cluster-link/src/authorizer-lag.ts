import { hasCode } from '@caulk/kube-api';
import { retry, type Scope } from '@caulk/scope';

const BACKOFF = { firstDelayMs: 25, maxDelayMs: 1_600 };

/** The Node authorizer may not have seen a pod yet. A refusal stands once the delay is at its most. */
export function despiteAuthorizerLag<T>(
  scope: Scope,
  attempt: (scope: Scope) => Promise<T>,
): Promise<T> {
  const onFailure = (error: unknown, delayMs: number): void => {
    if (!hasCode(error, 403) || delayMs >= BACKOFF.maxDelayMs) throw error;
  };
  return retry(scope, { ...BACKOFF, onFailure }, attempt);
}
