import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, mkdtempSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { REPOSITORY } from '../repository.js';

/** The path of an executable bundle of the current source, built once for each Vitest run. */
export function caulkCommand(): string {
  const runDir = process.env.CAULK_TEST_DIR;
  if (!runDir) throw new Error('caulkCommand works only in a test: use `npm run build`');
  const command = join(runDir, 'bundle/caulk.js');
  if (existsSync(command)) return command;

  const staging = mkdtempSync(join(runDir, 'building-'));
  chmodSync(staging, 0o755);
  // In a process of its own, as esbuild keeps a child that the leak check would name.
  execFileSync(process.execPath, ['--import=tsx', 'tools/src/build/bundle.ts', staging], {
    cwd: REPOSITORY,
    stdio: 'pipe',
  });
  try {
    renameSync(staging, join(runDir, 'bundle'));
  } catch (error) {
    // Unless another worker was quicker.
    if (!existsSync(command)) throw error;
  }
  return command;
}
