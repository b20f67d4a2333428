import { Cron } from 'croner';
import type { Rule } from '../fields/shape.js';

const NAME = 'jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|sun|mon|tue|wed|thu|fri|sat';
/** What Kubernetes takes. The library knows more, such as seconds and `L`. */
const FIELD = new RegExp(`^(?:[\\d*?,/-]|${NAME})+$`, 'i');
const DESCRIPTOR = /^@(yearly|annually|monthly|weekly|daily|midnight|hourly)$/;
const MAX_LENGTH = 512;

/** Times are in milliseconds since 1970. */
export interface Schedule {
  /** The first time after this one. Infinity for a date that never comes. */
  after(time: number): number;
  /** The last time up to and including this one. */
  upTo(time: number): number;
}

/** With no zone, the agent's own. */
export function parseSchedule(text: string, timezone?: string): Schedule {
  const pattern = text.trim().replaceAll('?', '*').replace('@midnight', '@daily');
  const cron = new Cron(pattern, { mode: '5-part', sloppyRanges: true, timezone });
  const after = (time: number): number => cron.nextRun(new Date(time))?.getTime() ?? Infinity;
  return {
    after,
    // By `after` alone, so that both ways agree on the days when the clocks change.
    upTo(time) {
      let [low, high] = [0, time];
      if (after(low) > time) return -Infinity;
      while (high - low > 1000) {
        const middle = Math.floor((low + high) / 2);
        if (after(middle) <= time) low = middle;
        else high = middle;
      }
      return after(low);
    },
  };
}

export const schedule: Rule<string> = (text) => {
  if (text.includes('TZ=')) return 'cannot name a time zone: set spec.timeZone';
  const fields = text.trim().split(/\s+/);
  const isPlain =
    DESCRIPTOR.test(text.trim()) ||
    (fields.length === 5 && fields.every((each) => FIELD.test(each)));
  if (!isPlain || text.length > MAX_LENGTH)
    return 'must be five fields (minute, hour, day, month, weekday) such as "30 2 * * *", or a word such as @daily';
  try {
    return parseSchedule(text, 'UTC').after(0) === Infinity
      ? 'names a day that never comes'
      : undefined;
  } catch (error) {
    return `is no schedule (${(error as Error).message.replace('CronPattern: ', '')})`;
  }
};

export const timeZone: Rule<string> = (name) => {
  try {
    new Intl.DateTimeFormat('en', { timeZone: name });
    return undefined;
  } catch {
    return 'must be a zone of the tz database, such as Europe/Berlin';
  }
};
