const PROGRESS_TIMER_MS = 100;

/** Node links the timers of one duration in a ring, and has no public way to list them. */
interface LinkedTimer extends NodeJS.Timeout {
  _idleNext: LinkedTimer;
}

/**
 * The leak check counts the timers that keep the process alive. Vitest's progress timer comes and
 * goes, and if it were counted before a test, its end would hide a timer that the test leaked.
 */
export function discountProgressTimer(): void {
  // eslint-disable-next-line no-restricted-globals -- it is cleared before this function returns
  const own = setTimeout(() => undefined, PROGRESS_TIMER_MS) as LinkedTimer;
  for (let timer = own._idleNext; timer !== own; timer = timer._idleNext) {
    if (String(Reflect.get(timer, '_onTimeout')).includes('call.bind(this)')) timer.unref();
  }
  clearTimeout(own);
}
