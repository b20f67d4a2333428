/**
 * Runs `write` one call at a time. Calls made while one is under way share the next, so the
 * queue is never longer than one. Each resolves once a write begun after the call has ended.
 */
export function serialWriter(write: () => Promise<void>): () => Promise<void> {
  let running: Promise<unknown> = Promise.resolve();
  let next: Promise<void> | undefined;
  return () => {
    if (!next) {
      next = running.then(() => {
        next = undefined;
        return write();
      });
      running = next.catch(() => undefined);
    }
    return next;
  };
}
