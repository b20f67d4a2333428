import type { Scope } from '@caulk/scope';
import { ignoring } from '../errors.js';
import { startProgram } from './programs.js';

const ALWAYS_THERE = '/dev/null';
const TIMEOUT_MS = 600_000;
/** A line has a number and a path. */
const MAX_LINE_LENGTH = 4_200;

export async function usage(
  parent: Scope,
  trees: string[],
  unit: 'bytes' | 'inodes',
): Promise<Map<string, number>> {
  await using scope = parent.child('process', 'du');
  // With one path that is always there, no output can only mean that du has failed.
  const args = ['-sx', unit === 'bytes' ? '-k' : '--inodes', '--', ...trees, ALWAYS_THERE];
  const { output, ended } = startProgram(scope, 'du', args, {
    maxOutput: args.length * MAX_LINE_LENGTH,
  });
  // It fails for a file that is deleted under it, and still gives the sums.
  await scope.wait(ignoring(ended, '1'), TIMEOUT_MS, 'du');
  if (output() === '') await ended;
  const lines = [...output().matchAll(/^(\d+)\t(.+)$/gm)].filter(
    ([, , tree]) => tree !== ALWAYS_THERE,
  );
  return new Map(
    lines.map(([, count, tree = '']) => [tree, Number(count) * (unit === 'bytes' ? 1024 : 1)]),
  );
}
