import { fits, judge, type Sighting, type Wanted } from './match.js';

/** How long a process that fits nothing must stay the only candidate, to be taken for the exec. */
const SOLE_CANDIDATE_MS = 1_000;

export interface Candidate {
  sighting: Sighting;
  seenAt: number;
}

/**
 * Which of the unclaimed processes that began after an exec is that exec's. `rivals` are the
 * container's other execs that have yet to find theirs.
 */
export function claim<C extends Candidate>(
  wanted: Wanted,
  candidates: readonly C[],
  rivals: readonly Wanted[],
  now: number,
): C | 'wait' | 'unsure' {
  const uncontested = candidates.filter(
    (each) => !rivals.some((rival) => fits(rival, each.sighting)),
  );
  const [fitting, ...more] = uncontested.filter((each) => fits(wanted, each.sighting));
  if (fitting)
    return more.length === 0 && judge(wanted, fitting.sighting) === 'ours' ? fitting : 'unsure';

  // A wrapper script may have become any program, so only elimination finds that one.
  const { stdin, tty, actions } = wanted;
  const hasCompany =
    (!stdin && !tty && actions.length > 0) ||
    rivals.some((rival) => rival.stdin === stdin && rival.tty === tty);
  const [sole, ...others] = candidates.filter(
    ({ sighting }) => judge(wanted, sighting) !== 'other',
  );
  if (!sole || others.length > 0 || hasCompany) return 'wait';
  return now - sole.seenAt >= SOLE_CANDIDATE_MS ? sole : 'wait';
}
