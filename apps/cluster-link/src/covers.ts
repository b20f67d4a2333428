/**
 * Whether `held` says all that `wanted` does. It may say more, except in a list, and it may leave
 * out what is empty, as the API server does.
 */
export function covers(held: unknown, wanted: unknown): boolean {
  if (Array.isArray(wanted)) {
    const items: unknown[] = Array.isArray(held) ? held : [];
    return items.length === wanted.length && wanted.every((each, at) => covers(items[at], each));
  }
  if (typeof wanted !== 'object' || wanted === null) return (held ?? '') === (wanted ?? '');
  if (typeof held !== 'object' || held === null) return false;
  const fields = held as Record<string, unknown>;
  return Object.entries(wanted).every(([name, value]) => covers(fields[name], value));
}
