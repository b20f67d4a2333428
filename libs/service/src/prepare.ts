import type { Scope } from '@caulk/scope';
import { loadConfig } from './config/load.js';
import { createLog, type Logger, setLogFormat } from './log.js';
import { refuseLiveKubelet } from './neighbours.js';
import { settleOwnProcess } from './own-process.js';
import type { Config } from './settings/index.js';

/** Set for the children of `caulk up --split`, whose parent has done the checks and the warning. */
export const SUPERVISED_VARIABLE = 'CAULK_INTERNAL_SUPERVISED';

export interface Prepared {
  config: Config;
  log: Logger;
  supervised: boolean;
}

/** What every way of starting does before it touches anything. */
export async function prepare(scope: Scope, args: string[]): Promise<Prepared> {
  const { config, warnings } = loadConfig(args, process.env);
  const log = createLog('caulk', config);
  const supervised = process.env[SUPERVISED_VARIABLE] === '1';
  if (!supervised) {
    // A child's lines go through its parent, as JSON.
    setLogFormat(config.loggingFormat);
    await refuseLiveKubelet(scope, config.rootDir);
    warnings.push(...(await settleOwnProcess(scope, config)));
    for (const warning of warnings) log.warn(warning);
  }
  return { config, log, supervised };
}
