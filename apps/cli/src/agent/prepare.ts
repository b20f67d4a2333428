import type { Scope } from '@caulk/scope';
import { busAddressFile, type Config, createLog, loadConfig, type Logger } from '@caulk/service';
import { refuseLiveKubelet } from './neighbours.js';

/** Set for the children of `caulk up --split`, whose parent has done the checks and the warning. */
export const SUPERVISED_VARIABLE = 'CAULK_INTERNAL_SUPERVISED';

export interface Prepared {
  config: Config;
  log: Logger;
  supervised: boolean;
}

/** What `up` and `run` do before they touch anything. */
export async function prepare(scope: Scope, args: string[]): Promise<Prepared> {
  const { config, warnings } = loadConfig(args, process.env);
  const log = createLog('caulk', config);
  const supervised = process.env[SUPERVISED_VARIABLE] === '1';
  if (!supervised) {
    await refuseLiveKubelet(scope, config.rootDir);
    for (const warning of warnings) log.warn(warning);
  }
  return { config, log, supervised };
}

/** Lets the other commands find this agent by its root directory. */
export function publishBusAddress({ rootDir, nodeName }: Config, url: string): Promise<void> {
  return busAddressFile(rootDir).write({ url, nodeName });
}

export function untilClosed(scope: Scope): Promise<void> {
  return new Promise((resolve) => scope.onAbort(resolve));
}
