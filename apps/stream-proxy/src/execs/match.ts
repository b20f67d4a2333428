import { basename } from 'node:path';
import { type Container, probeCommand } from '@caulk/pod-spec';

/** What an exec was asked to be. */
export interface Wanted {
  command: readonly string[];
  stdin: boolean;
  tty: boolean;
  /** What other services run in the same container: its probes and hooks. */
  actions: readonly (readonly string[])[];
}

/** The first process of an exec that is in the container now. */
export interface Sighting {
  commandLine: readonly string[];
  stdin: boolean;
  tty: boolean;
}

/**
 * - `ours`: every sign fits the exec, and no probe or hook.
 * - `ambiguous`: it fits the exec and a probe or hook alike.
 * - `unknown`: it may be the exec, which has since become another program.
 * - `other`: it cannot be the exec, or it is plainly a probe or hook.
 */
export type Verdict = 'ours' | 'ambiguous' | 'unknown' | 'other';

export function actionsOf(container: Container): string[][] {
  const { livenessProbe, readinessProbe, startupProbe, lifecycle } = container;
  const probes = [livenessProbe, readinessProbe, startupProbe].flatMap((probe) =>
    probe?.exec ? [probeCommand(container, probe.exec.command)] : [],
  );
  const hooks = [lifecycle?.postStart, lifecycle?.preStop].flatMap((hook) =>
    hook?.exec?.command ? [hook.exec.command] : [],
  );
  return [...probes, ...hooks];
}

/** Whether two execs that started together could end up with the same command line. */
export function areLookalikes(a: Wanted, b: Wanted): boolean {
  if (a.stdin !== b.stdin || a.tty !== b.tty) return false;
  // It is its last command that a shell becomes.
  const last = ({ command }: Wanted): string[] => {
    const statements = command
      .join(' ')
      .split(/[;&|\n]/)
      .map((each) => wordsOf([each]));
    const words = statements.findLast((each) => each.length > 0) ?? [];
    return words.slice(Math.max(words.indexOf('-c'), words.indexOf('exec')) + 1);
  };
  return (
    canBecome(a.command, last(b)) ||
    canBecome(b.command, last(a)) ||
    canBecome(a.command, b.command)
  );
}

/** Whether the process could be the exec's, even if it could be a probe's or a hook's too. */
export function fits(wanted: Wanted, sighting: Sighting): boolean {
  return ['ours', 'ambiguous'].includes(judge(wanted, sighting));
}

export function judge(wanted: Wanted, { commandLine, stdin, tty }: Sighting): Verdict {
  if (stdin !== wanted.stdin || tty !== wanted.tty) return 'other';
  // Probes and hooks are run by ExecSync, which has neither.
  const actions = stdin || tty ? [] : wanted.actions;
  const fitsAction = actions.some((action) => canBecome(action, commandLine));
  if (!canBecome(wanted.command, commandLine)) return fitsAction ? 'other' : 'unknown';
  // What a variable stands for is not known here, so such an action could be any command.
  const mayFitAction = actions.some((action) => fitsWithVariables(action, commandLine));
  return fitsAction || mayFitAction ? 'ambiguous' : 'ours';
}

/** Whether a process that was started as `command` can show `commandLine` a moment later. */
function canBecome(command: readonly string[], commandLine: readonly string[]): boolean {
  const [asked, seen] = [wordsOf(command), wordsOf(commandLine)];
  if (seen.length === 0) return false;
  // A shell or a wrapper such as `env` replaces itself with a part of its own arguments.
  if (` ${asked.join(' ')} `.includes(` ${seen.join(' ')} `)) return true;
  // The kernel puts a script's interpreter, and at most one argument, before the script's path.
  return [1, 2].some((skipped) => {
    const [script, ...args] = commandLine.slice(skipped);
    return (
      script !== undefined &&
      basename(script) === basename(command[0] ?? '') &&
      args.join('\0') === command.slice(1).join('\0')
    );
  });
}

function fitsWithVariables(action: readonly string[], commandLine: readonly string[]): boolean {
  const words = wordsOf(action);
  const program = wordsOf(commandLine)[0] ?? '';
  return words.some((word) => word.includes('$')) && words.includes(program);
}

function wordsOf(args: readonly string[]): string[] {
  return args
    .join(' ')
    .split(/[\s;&|'"]+/)
    .filter(Boolean);
}
