import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Gate, messageOf, type Scope } from '@caulk/scope';
import { run, runOk } from '../lab/process.js';
import { tempDir } from '../lab/temp-dir.js';
import { program } from '../programs/find.js';
import { focusOn, readReport, type Spec } from './specs.js';
import type { Result } from './summary.js';

/** A test waits five minutes for a pod that never starts, so most are cut off sooner. */
const SECONDS = { usual: 180, volume: 420, watching: 600, slow: 3_000 };
/** These watch a pod for minutes, to see that nothing happens or that it keeps happening. */
const WATCHING = /\*not\* be restarted|monotonically|\[Slow\]|Probing .*container/;
/** These start several pods in turn, and are at work all the time even if marked as slow. */
const LOCAL_VOLUME = /PersistentVolumes-local|\[Driver: local\]/;
const WATCHING_VOLUME = /restarting containers|cannot be mounted|Stress with/;
/** Each begins by deleting the file in /tmp that another is reading. */
const SHARES_A_FILE = /\] HostPath should/;
const CLEAN_UP_MS = 90_000;

export function isWatching(name: string): boolean {
  return (LOCAL_VOLUME.test(name) ? WATCHING_VOLUME : WATCHING).test(name);
}

function secondsFor(name: string): number {
  if (name.includes('cap back-off')) return SECONDS.slow;
  if (isWatching(name)) return SECONDS.watching;
  return LOCAL_VOLUME.test(name) ? SECONDS.volume : SECONDS.usual;
}

/** A test that was killed has written no report, or half of one. */
function specsIn(report: string): Spec[] {
  try {
    return readReport(report);
  } catch {
    return [];
  }
}

/** Kubernetes' `e2e.test`, aimed at one cluster. */
export class Suite {
  readonly #path: string;
  readonly #flags: string[];
  readonly #sharedFile = new Gate(1);

  constructor(path: string, kubeconfig: string) {
    this.#path = path;
    this.#flags = [
      '--provider=skeleton',
      `--kubeconfig=${kubeconfig}`,
      `--kubectl-path=${program('kubectl')}`,
      '--disable-log-dump',
      '--ginkgo.no-color',
    ];
  }

  async list(parent: Scope): Promise<string[]> {
    await using scope = parent.child('list tests');
    const report = join(tempDir(scope), 'report.json');
    const args = ['--ginkgo.dry-run', '--ginkgo.focus=.', `--ginkgo.json-report=${report}`];
    await runOk(scope, this.#path, [...this.#flags, ...args], { timeoutMs: 300_000 });
    return [...new Set(readReport(report).map(({ name }) => name))].sort();
  }

  /** In a process of its own. Its output is kept in `logFile` unless it passes. */
  async run(parent: Scope, name: string, logFile: string): Promise<Result> {
    await using scope = parent.child('test');
    if (SHARES_A_FILE.test(name)) await this.#sharedFile.enter(scope);
    const directory = tempDir(scope);
    const report = join(directory, 'report.json');
    const seconds = secondsFor(name);
    const args = [
      `--ginkgo.focus=${focusOn(name)}`,
      `--ginkgo.timeout=${seconds}s`,
      `--ginkgo.json-report=${report}`,
    ];
    const output = await run(scope, this.#path, [...this.#flags, ...args], {
      cwd: directory,
      env: { HOME: directory, GOGC: '400' },
      timeoutMs: seconds * 1000 + CLEAN_UP_MS,
    }).then(({ stdout, stderr }) => stdout + stderr, messageOf);
    scope.throwIfAborted();
    const specs = specsIn(report);
    const spec =
      specs.find(({ state }) => state !== 'passed' && state !== 'skipped' && state !== 'pending') ??
      specs.find((each) => each.name === name);
    rmSync(logFile, { force: true });
    if (spec?.state === 'passed') return { name, outcome: 'passed', detail: '' };
    writeFileSync(logFile, output);
    // A test that skips itself gives a reason. One that the focus missed has none.
    const outcome = spec?.state === 'skipped' && spec.failure ? 'skipped' : 'failed';
    const [cause = ''] = (spec?.failure ?? '').split('\n');
    return { name, outcome, detail: `${cause || 'it gave no verdict'} (see ${logFile})` };
  }
}
