import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { runOk } from '../../lab/process.js';
import { tempDir } from '../../lab/temp-dir.js';
import { REPOSITORY } from '../../repository.js';
import { getPage } from './clients.js';
import { untilItWorks } from './contender.js';

export const LEAK_KINDS = ['heap', 'descriptor'] as const;
export type LeakKind = (typeof LEAK_KINDS)[number];

export interface HeapSize {
  /** A Node process's heap and external memory, after a collection. */
  heapBytes: number;
  /** The part of it that is what V8 has compiled. */
  codeBytes: number;
}

export interface HeapProbe {
  /** What an agent needs in its environment. */
  env: NodeJS.ProcessEnv;
  measure: (pid: number) => Promise<HeapSize>;
}

export async function heapProbe(scope: Scope, leak?: LeakKind): Promise<HeapProbe> {
  const directory = tempDir(scope);
  const probe = join(directory, 'probe.mjs');
  const esbuild = join(REPOSITORY, 'node_modules/.bin/esbuild');
  await runOk(scope, esbuild, [join(import.meta.dirname, 'probe.ts'), `--outfile=${probe}`]);
  return {
    env: { NODE_OPTIONS: `--import=${probe}`, PROBE_DIR: directory, PROBE_LEAK: leak },
    async measure(pid) {
      const report = join(directory, String(pid));
      await rm(report, { force: true });
      process.kill(pid, 'SIGUSR2');
      const text = await untilItWorks(scope, 'the heap probe', () => readFile(report, 'utf8'));
      return JSON.parse(text) as HeapSize;
    },
  };
}

/** Go's own figure, after a collection. */
export async function kubeletHeapBytes(scope: Scope): Promise<number> {
  const profile = await getPage(scope, '/debug/pprof/heap?gc=1&debug=1');
  return Number(/^# HeapAlloc = (\d+)/m.exec(profile)?.[1]);
}
