import { HttpError } from '../http/errors.js';
import { isOn } from '../http/route.js';
import { parseTime } from './time.js';

export interface LogOptions {
  follow: boolean;
  previous: boolean;
  timestamps: boolean;
  tailLines?: number | undefined;
  limitBytes?: number | undefined;
  sinceNanos?: bigint | undefined;
  /** Both if absent. */
  stream?: 'stdout' | 'stderr' | undefined;
}

export function logOptionsOf(query: URLSearchParams, nowMs: number): LogOptions {
  const number = (name: string, least: number): number | undefined => {
    const text = query.get(name);
    if (!text || (name === 'tail' && text === 'all')) return undefined;
    if (!/^[+-]?\d{1,19}$/.test(text)) throw new HttpError(400, `${name} must be a whole number`);
    if (Number(text) < least) throw new HttpError(422, `${name} must be ${least} or more`);
    return Number(text);
  };
  const sinceSeconds = number('sinceSeconds', 1);
  const sinceTime = query.get('sinceTime');
  let sinceNanos = sinceTime ? parseTime(sinceTime) : undefined;
  if (sinceTime && sinceNanos === undefined) {
    throw new HttpError(400, 'sinceTime must be an RFC 3339 time, such as 2026-01-31T12:00:00Z');
  }
  if (sinceSeconds !== undefined) {
    if (sinceTime) throw new HttpError(422, 'give at most one of sinceTime and sinceSeconds');
    sinceNanos = (BigInt(nowMs) - BigInt(sinceSeconds) * 1000n) * 1_000_000n;
  }
  return {
    follow: isOn(query, 'follow'),
    previous: isOn(query, 'previous'),
    timestamps: isOn(query, 'timestamps'),
    tailLines: number('tail', 0) ?? number('tailLines', 0),
    limitBytes: number('limitBytes', 1),
    sinceNanos,
    stream: streamOf(query.get('stream')),
  };
}

function streamOf(text: string | null): LogOptions['stream'] {
  if (!text || text === 'All') return undefined;
  if (text === 'Stdout') return 'stdout';
  if (text === 'Stderr') return 'stderr';
  throw new HttpError(422, 'stream must be All, Stdout or Stderr');
}
