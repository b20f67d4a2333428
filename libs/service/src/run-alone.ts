import type { ServiceName } from '@caulk/contracts';
import type { Env } from '@caulk/env';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import { optimizeOnlyHotCode } from './optimizer.js';
import { prepare } from './prepare.js';
import { runProcess, untilClosed } from './process.js';
import type { Config } from './settings/index.js';

export type Start = (scope: Scope, config: Config, env: Env) => Promise<unknown>;

/** The `main` of a service's own bundle. */
export function runAlone(name: ServiceName, start: Start): Promise<void> {
  optimizeOnlyHotCode();
  return runProcess(name, async (scope) => {
    const { config, log } = await prepare(scope, process.argv.slice(2));
    await start(scope, config, realEnv);
    log.info(`${name} is ready`);
    await untilClosed(scope);
  });
}
