/**
 * Runs `work` one call at a time. Calls made while one is under way share the next, so the queue
 * is never longer than one. Each has the outcome of work that began after the call.
 */
export function coalesced<T>(work: () => Promise<T>): () => Promise<T> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  return () => {
    if (!next) {
      next = running.then(() => {
        next = undefined;
        return work();
      });
      running = next.catch(() => undefined);
    }
    return next;
  };
}
