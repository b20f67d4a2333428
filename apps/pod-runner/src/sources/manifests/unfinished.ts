import { basename } from 'node:path';
import { decodeBytes } from '@caulk/pod-spec';
import type { Listing } from './listing.js';

/** Long enough for `rm` and `cp`, or `git checkout`, to put a file back. */
const REMOVAL_HOLD_MS = 300;
/** For when there is a sign that a save is under way. */
export const SAVE_HOLD_MS = 2_000;
const WRITE_BLOCK_BYTES = 4096;

/** How long a file must stay away before it counts as removed. */
export function removalHoldMs(path: string, { exists, skipped, hidden }: Listing): number {
  const name = basename(path);
  const setAside = [...skipped, ...hidden].some((other) => basename(other).includes(name));
  return setAside || !exists ? SAVE_HOLD_MS : REMOVAL_HOLD_MS;
}

/**
 * A part of a manifest can be a valid manifest, and Node cannot tell when a writer closes a file.
 * So new content is compared with the last good content:
 * - `cut`: the same, up to the middle of a line, where it ends.
 * - `doubtful`: the same up to the end of a line, or ending where a writer may have paused.
 */
export function completeness(content: Buffer, lastGood: string): 'whole' | 'doubtful' | 'cut' {
  const text = decodeBytes(content);
  if (text === lastGood) return 'whole';
  const endsLine = text.endsWith('\n');
  if (lastGood.startsWith(text)) {
    const rest = lastGood.slice(text.length);
    if (rest.trim() === '') return 'whole';
    return endsLine || /^\s*(\n|#)/.test(rest) ? 'doubtful' : 'cut';
  }
  const paused = content.length % WRITE_BLOCK_BYTES === 0 || (!endsLine && lastGood.endsWith('\n'));
  return paused ? 'doubtful' : 'whole';
}
