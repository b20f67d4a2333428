import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { REPOSITORY, run, runOk, tempDir } from '@caulk/tools/lab';

/** The commit that users run. Today's agent must take over all that it leaves on a node. */
export const RELEASE = '118d475';

const BUILD_MS = 300_000;

async function checkOut(scope: Scope, directory: string): Promise<void> {
  const archive = join(directory, 'release.tar');
  const { code, stderr } = await run(scope, 'git', ['archive', '--output', archive, RELEASE], {
    cwd: REPOSITORY,
  });
  if (code !== 0) {
    throw new Error(
      `the upgrade test builds commit ${RELEASE}, which git cannot read here (${stderr.trim()}): ` +
        'run it in a clone with the whole history, such as after `git fetch --unshallow`',
    );
  }
  await runOk(scope, 'tar', ['-xf', archive], { cwd: directory });
}

/** In place of `npm ci`: today's third-party packages, and the release's own workspaces. */
function linkPackages(directory: string): void {
  mkdirSync(join(directory, 'node_modules/@caulk'), { recursive: true });
  const borrow = (path: string) => symlinkSync(join(REPOSITORY, path), join(directory, path));
  for (const name of readdirSync(join(REPOSITORY, 'node_modules'))) {
    if (name !== '@caulk') borrow(join('node_modules', name));
  }
  const inside = (folder: string) =>
    readdirSync(join(directory, folder)).map((name) => join(folder, name));
  for (const workspace of ['proto', ...inside('apps'), ...inside('libs')]) {
    const { name } = JSON.parse(readFileSync(join(directory, workspace, 'package.json'), 'utf8'));
    symlinkSync(join(directory, workspace), join(directory, 'node_modules', name));
    const nested = join(workspace, 'node_modules');
    if (existsSync(join(REPOSITORY, nested))) borrow(nested);
  }
}

/** Builds the release with its own scripts, and resolves to the path of its `caulk`. */
export async function buildRelease(scope: Scope): Promise<string> {
  const directory = tempDir(scope);
  await checkOut(scope, directory);
  linkPackages(directory);
  const node = (...args: string[]) =>
    runOk(scope, process.execPath, args, { cwd: directory, timeoutMs: BUILD_MS });
  await node('proto/generate.js');
  await node('--import=tsx', 'tools/src/build/bundle.ts');
  return join(directory, 'dist/caulk.js');
}
