import { chmodSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { TestProject } from 'vitest/node';
import { releaseLoopDevices } from '../lab/loop-devices.js';
import { removeTree } from '../lab/temp-dir.js';
import { ensurePrograms } from '../programs/ensure.js';
import { pathWithPrograms } from '../programs/find.js';

/** Gets the programs while there is still a network, and makes one directory for all test files. */
export default async function setUp(project: TestProject): Promise<() => Promise<void>> {
  for (const failure of await ensurePrograms()) console.error(failure);
  const directory = realpathSync(mkdtempSync('/tmp/caulk-'));
  // Tests that run a program as another user need it to reach their files.
  chmodSync(directory, 0o711);
  process.env.PATH = pathWithPrograms();
  // Most peers are Go programs, whose collector would take CPU time from the tests.
  process.env.GOGC = '400';
  process.env.CAULK_TEST_DIR = directory;
  project.onTestsRerun(() => rmSync(join(directory, 'bundle'), { recursive: true, force: true }));
  // A test that was interrupted, or ran out of time, has not released its own.
  process.once('exit', () => releaseLoopDevices(directory));
  return () => removeTree(directory);
}
