import { describe, test } from 'vitest';
import { POD_PROGRAMS, type ProgramName } from '../programs/catalog.js';
import { findProgram, howToInstall } from '../programs/find.js';
import { currentSandbox } from '../sandbox/command.js';

/** `containerd` stands for all that it takes to run a pod. */
export type Need = ProgramName | 'root' | 'namespaces';

export function inCi(): boolean {
  return !['', '0', 'false', undefined].includes(process.env.CI);
}

export function whyUnmet(need: Need): string | undefined {
  if (need === 'root') return process.getuid?.() === 0 ? undefined : 'it needs root';
  if (need !== 'namespaces') return findProgram(need) ? undefined : howToInstall(need);
  if (currentSandbox()) return undefined;
  return process.env.CAULK_NO_SANDBOX ?? 'only a file named *.lab.test.ts has namespaces';
}

/** A suite that is skipped, with the reason, where the machine lacks something. In CI it fails. */
export function describeWith(needs: readonly Need[], name: string, suite: () => void): void {
  const all = needs.flatMap((need): Need[] =>
    need === 'containerd' ? ['namespaces', ...POD_PROGRAMS] : [need],
  );
  const reason = all.map(whyUnmet).find(Boolean);
  if (reason === undefined) {
    describe(name, suite);
  } else if (inCi()) {
    test(name, () => Promise.reject(new Error(`CI may not skip a suite: ${reason}`)));
  } else {
    process.stderr.write(`Skipped "${name}": ${reason}\n`);
    describe.skip(`${name} (${reason})`, suite);
  }
}
