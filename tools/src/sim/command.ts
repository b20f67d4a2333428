import { fork } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import type { Scope } from '@caulk/scope';
import { parseDuration } from '@caulk/service';
import { chosen } from '../bench/driver/options.js';
import { CLUSTER_FAULTS, FAULTS } from './faults/index.js';
import { type Options, type Outcome, simulate } from './simulate.js';
import { measureSpeed } from './speed.js';

const PROGRESS_MS = 10_000;
/** More seeds than one job gets through in a week. */
const SEEDS_PER_JOB = 100_000_000;

const FLAGS = {
  seed: { type: 'string' },
  time: { type: 'string' },
  from: { type: 'string' },
  jobs: { type: 'string' },
  faults: { type: 'string' },
  only: { type: 'string' },
  verbose: { type: 'boolean' },
  'keep-going': { type: 'boolean' },
  speed: { type: 'boolean' },
} as const;

function wholeNumber(flag: string, given: string, least: number): number {
  if (/^\d{1,15}$/.test(given) && Number(given) >= least) return Number(given);
  throw new Error(`--${flag} is "${given}": it must be a whole number, ${least} or more`);
}

function verdictOf(seed: number, { violation, simulatedMs }: Outcome): string {
  if (violation) return `seed ${seed} breaks ${violation.invariant}: ${violation.message}`;
  return `seed ${seed} keeps every invariant for ${Math.round(simulatedMs / 1000)} simulated seconds`;
}

/** The seeds of a search. Even ones have a cluster, and odd ones have none. */
interface Seeds {
  from: number;
  stride: number;
}

function seedsOf(from: number, only: string | undefined): Seeds {
  if (only === undefined) return { from, stride: 1 };
  const parity = ['cluster', 'standalone'].indexOf(only);
  if (parity < 0) throw new Error(`--only is "${only}": it must be cluster or standalone`);
  return { from: from + ((from + parity) % 2), stride: 2 };
}

/** Resolves true if no seed has failed. */
async function search(
  scope: Scope,
  { from, stride }: Seeds,
  timeMs: number,
  keepGoing: boolean,
  options: Options,
): Promise<boolean> {
  // Most errors are expected ones, and a replay has the stacks.
  Error.stackTraceLimit = 0;
  const startedAt = performance.now();
  const totals = { seeds: 0, failed: 0, simulatedMs: 0, slowestMs: 0, shownAt: startedAt };
  const showProgress = (): void => {
    const { seeds, failed, simulatedMs, slowestMs } = totals;
    totals.shownAt = performance.now();
    const seconds = Math.round((totals.shownAt - startedAt) / 1000);
    console.log(
      `${seconds} s: ${seeds} seeds from ${from}, ${failed} failed, ${(simulatedMs / 3_600_000).toFixed(1)} simulated hours, slowest convergence ${Math.round(slowestMs / 1000)} s`,
    );
  };
  while (performance.now() - startedAt < timeMs && !scope.aborted) {
    const seed = from + stride * totals.seeds++;
    const outcome = await simulate(seed, options);
    totals.simulatedMs += outcome.simulatedMs;
    if (outcome.violation) {
      totals.failed++;
      if (!keepGoing) console.log(outcome.trace.join('\n'));
      const faults = options.faults ? ` --faults ${options.faults.join()}` : '';
      console.log(`${verdictOf(seed, outcome)}\nreplay it: npm run sim -- --seed ${seed}${faults}`);
      if (!keepGoing) break;
    } else {
      totals.slowestMs = Math.max(totals.slowestMs, outcome.slowestConvergenceMs);
    }
    if (performance.now() - totals.shownAt > PROGRESS_MS) showProgress();
  }
  showProgress();
  return totals.failed === 0;
}

/** Each job is a process with seeds of its own. The first that fails ends the others. */
async function searchInJobs(scope: Scope, jobs: number, from: number): Promise<boolean> {
  const children = Array.from({ length: jobs }, (_, job) => {
    const own = ['--jobs', '1', '--from', String(from + job * SEEDS_PER_JOB)];
    return fork(process.argv[1] ?? '', [...process.argv.slice(2), ...own]);
  });
  const endAll = (): void => children.forEach((child) => child.kill());
  scope.defer(endAll, 'process');
  const passed = children.map(async (child) => {
    const [code] = (await once(child, 'exit')) as [number | null];
    if (code !== 0) endAll();
    return code === 0;
  });
  return (await Promise.all(passed)).every(Boolean);
}

/** Resolves true if every invariant has held. */
export async function runCommand(scope: Scope): Promise<boolean> {
  const { values } = parseArgs({ options: FLAGS });
  const names = [...FAULTS, ...CLUSTER_FAULTS].map(({ name }) => name);
  const faults = values.faults === undefined ? undefined : chosen('faults', values.faults, names);
  const options = { faults, verbose: values.verbose };
  const searching = (['time', 'from', 'jobs', 'only', 'keep-going'] as const).find(
    (flag) => flag in values,
  );
  const single = (['seed', 'speed'] as const).filter((flag) => flag in values);
  const [first, second = searching] = single;
  if (first && second) throw new Error(`--${first} does not go with --${second}: give one of them`);
  if (values.speed) return measureSpeed();
  if (values.seed !== undefined) {
    const seed = wholeNumber('seed', values.seed, 0);
    const outcome = await simulate(seed, options);
    console.log([...outcome.trace, verdictOf(seed, outcome)].join('\n'));
    return !outcome.violation;
  }
  const timeMs = parseDuration(values.time ?? '1m');
  if (!timeMs) throw new Error(`--time is "${values.time ?? ''}": write it as 30s, 10m or 1h`);
  const from =
    values.from === undefined ? randomInt(SEEDS_PER_JOB) : wholeNumber('from', values.from, 0);
  const jobs = wholeNumber('jobs', values.jobs ?? '1', 1);
  const seeds = seedsOf(from, values.only);
  return jobs > 1
    ? searchInJobs(scope, jobs, from)
    : search(scope, seeds, timeMs, values['keep-going'] ?? false, options);
}
