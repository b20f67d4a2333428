/** Time, as a scope and all that is in it see it. A simulation gives its own. */
export interface Clock {
  /** Milliseconds since 1970, for what is stored or shown. It can be set back. */
  now(): number;
  /** Milliseconds since some moment, for what is waited for. */
  monotonic(): number;
  /** Returns what cancels it. */
  startTimer(delayMs: number, fire: () => void): () => void;
}

/** In place of a timeout, for a wait that only its scope ends, or whose work has its own deadline. */
export const NO_DEADLINE = Infinity;

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  startTimer,
};

/** Node fires a longer timeout at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** `setTimeout` for a delay of any length. */
function startTimer(delayMs: number, fire: () => void): () => void {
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
