/** RFC 3339, in three groups: up to the seconds, the fraction's digits, and the zone. */
export const TIME = String.raw`(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)`;

/** Nanoseconds since 1970, or undefined for a date that does not exist. */
export function nanosOf(seconds = '', fraction = '', zone = ''): bigint | undefined {
  const ms = Date.parse(seconds + zone);
  return Number.isNaN(ms) ? undefined : BigInt(ms) * 1_000_000n + BigInt(fraction.padEnd(9, '0'));
}

export function parseTime(text: string): bigint | undefined {
  const [, seconds, fraction, zone] = new RegExp(`^${TIME}$`).exec(text) ?? [];
  return nanosOf(seconds, fraction, zone);
}
