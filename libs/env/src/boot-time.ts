import type { Env } from './env.js';

/** Less than this is no step of the clock: `/proc/uptime` counts hundredths of a second. */
const NOISE_MS = 50;

/**
 * When the machine booted, by the clock as it is set now. It moves only when the clock is stepped,
 * and by as much, which every process can see. Undefined where there is no `/proc`.
 */
export function bootTimeOf({ clock, disk }: Pick<Env, 'clock' | 'disk'>): number | undefined {
  const uptime = disk.now.read('/proc/uptime');
  return uptime === undefined ? undefined : Math.round(clock.now() - parseFloat(uptime) * 1000);
}

/** How far the clock was stepped between two readings of `bootTimeOf`. */
export function clockStepMs(before: number | undefined, after: number | undefined): number {
  const stepMs = before === undefined || after === undefined ? 0 : after - before;
  return Math.abs(stepMs) < NOISE_MS ? 0 : stepMs;
}

/** The same moment, by the clock that gave `bootTime`. */
export function retimed<T extends { deadline: number; bootTime?: number | undefined }>(
  timed: T,
  bootTime: number | undefined,
): T {
  const stepMs = clockStepMs(timed.bootTime, bootTime);
  return stepMs === 0 ? timed : { ...timed, deadline: timed.deadline + stepMs, bootTime };
}
