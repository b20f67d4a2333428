import type { ServiceName } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { loadConfig } from './config/load.js';
import { checkHealth } from './health-server.js';
import { prepare } from './prepare.js';
import { runProcess, untilClosed } from './process.js';
import type { Config } from './settings/index.js';

const CHECK_HEALTH = '--check-health';

export type Start = (scope: Scope, config: Config) => Promise<unknown>;

/** The `main` of a service's own bundle. With `--check-health` it asks the running copy instead. */
export function runAlone(name: ServiceName, start: Start): Promise<void> {
  const given = process.argv.slice(2);
  const args = given.filter((arg) => arg !== CHECK_HEALTH);
  return runProcess(name, async (scope) => {
    if (given.includes(CHECK_HEALTH)) {
      await checkHealth(scope, loadConfig(args, process.env).config);
      return;
    }
    const { config, log } = await prepare(scope, args);
    await start(scope, config);
    log.info(`${name} is ready`);
    await untilClosed(scope);
  });
}
