/** Node fires a longer timeout at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** `setTimeout` for a delay of any length. Returns what cancels it. */
export function startTimer(delayMs: number, fire: () => void): () => void {
  let timer: NodeJS.Timeout;
  const arm = (leftMs: number): void => {
    timer =
      leftMs > LONGEST_TIMEOUT_MS
        ? setTimeout(arm, LONGEST_TIMEOUT_MS, leftMs - LONGEST_TIMEOUT_MS)
        : setTimeout(fire, Math.max(0, leftMs));
  };
  arm(delayMs);
  return () => clearTimeout(timer);
}
