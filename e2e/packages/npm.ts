import type { Scope } from '@caulk/scope';
import { runOk } from '@caulk/tools/lab';

const QUIET = ['--prefer-offline', '--no-audit', '--no-fund', '--no-update-notifier'];

/** Runs npm as a user would, without what `npm test` put in the environment about this checkout. */
export function npm(scope: Scope, cwd: string, ...args: string[]): Promise<string> {
  const env = { npm_config_local_prefix: undefined, npm_config_workspace: undefined };
  return runOk(scope, 'npm', [...args, ...QUIET], { cwd, env, timeoutMs: 600_000 });
}
