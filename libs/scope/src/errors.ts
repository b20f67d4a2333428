/** The default abort reason. Its name is the one that Node's own APIs give to an abort. */
export class ScopeClosedError extends Error {
  override readonly name = 'AbortError';

  constructor(path: string) {
    // Most are never thrown, and a stack would cost more than the whole scope did.
    const { stackTraceLimit } = Error;
    Reflect.set(Error, 'stackTraceLimit', 0);
    super(`${path} has closed`);
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}

/** A wait or a clean-up ran past its deadline. */
export class TimeoutError extends Error {
  override readonly name = 'TimeoutError';
}

/** The message of anything that can be thrown, with those of the errors inside it. */
export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  if (error instanceof AggregateError) return error.errors.map(messageOf).join('; ');
  // Node 20 has no SuppressedError class, so it is matched by shape.
  if ('suppressed' in error && 'error' in error) {
    return `${messageOf(error.suppressed)}; ${messageOf(error.error)}`;
  }
  return error.message;
}
