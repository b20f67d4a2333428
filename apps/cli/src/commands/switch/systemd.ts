import { execFile } from 'node:child_process';
import { readFile, readlink } from 'node:fs/promises';
import { promisify } from 'node:util';
import type { Scope } from '@caulk/scope';

/** Longer than systemd's own 90 s for a unit's stop. */
const SYSTEMCTL_TIMEOUT_MS = 120_000;

export interface Unit {
  name: string;
  exists: boolean;
  isEnabled: boolean;
  /** 0 while it has no process. */
  pid: number;
  /** How long that process has run. */
  ageMs: number;
  dropIns: string[];
}

/** A process as systemd has started it, with every variable of its unit expanded. */
export interface Invocation {
  argv: string[];
  env: Record<string, string>;
  cwd: string;
}

export async function systemctl({ signal }: Scope, ...args: string[]): Promise<string> {
  try {
    const options = { signal, timeout: SYSTEMCTL_TIMEOUT_MS };
    return (await promisify(execFile)('systemctl', args, options)).stdout;
  } catch (cause) {
    const { code, stderr, message } = cause as NodeJS.ErrnoException & { stderr?: string };
    if (code === 'ENOENT') {
      throw new Error('this node has no systemctl: stop one agent and start the other by hand', {
        cause,
      });
    }
    throw new Error(`systemctl ${args.join(' ')} failed: ${(stderr ?? '').trim() || message}`, {
      cause,
    });
  }
}

export async function readUnit(scope: Scope, name: string): Promise<Unit> {
  const properties = 'LoadState,UnitFileState,MainPID,ExecMainStartTimestampMonotonic,DropInPaths';
  const shown = await systemctl(scope, 'show', `--property=${properties}`, name);
  const valueOf = (key: string): string => new RegExp(`^${key}=(.*)$`, 'm').exec(shown)?.[1] ?? '';
  const nowMs = Number(process.hrtime.bigint() / 1_000_000n);
  return {
    name,
    exists: valueOf('LoadState') === 'loaded',
    isEnabled: valueOf('UnitFileState') === 'enabled',
    pid: Number(valueOf('MainPID')),
    ageMs: nowMs - Number(valueOf('ExecMainStartTimestampMonotonic')) / 1000,
    dropIns: valueOf('DropInPaths').split(' ').filter(Boolean),
  };
}

export async function readInvocation(pid: number): Promise<Invocation> {
  const wordsOf = async (file: string): Promise<string[]> =>
    (await readFile(`/proc/${pid}/${file}`, 'utf8')).split('\0').slice(0, -1);
  const variables = (await wordsOf('environ')).map((each) => each.split(/=(.*)/s, 2));
  return {
    argv: await wordsOf('cmdline'),
    env: Object.fromEntries(variables) as Record<string, string>,
    cwd: await readlink(`/proc/${pid}/cwd`),
  };
}

/** The `ExecStart` in force in what `systemctl cat` prints. Its quotes and variables stay as written. */
export function execStartOf(unitText: string): { program: string; args: string } | undefined {
  const joined = unitText.replace(/^\s*[#;].*\n/gm, '').replace(/\\\r?\n/g, ' ');
  const last = [...joined.matchAll(/^[ \t]*ExecStart[ \t]*=(.*)$/gm)].at(-1)?.[1] ?? '';
  const [, program, args = ''] = /^(\S+)\s*(.*)$/.exec(last.trim()) ?? [];
  return program === undefined ? undefined : { program, args };
}

/** As one word of an `ExecStart`, which systemd does not expand. */
export function quoted(word: string): string {
  return `"${word.replace(/["\\]/g, '\\$&').replaceAll('%', '%%').replaceAll('\n', '\\n')}"`;
}
