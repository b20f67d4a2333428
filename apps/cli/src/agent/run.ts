import type { ServiceName } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { startBroker } from './broker.js';
import { startApp } from './entry-points.js';
import { prepare, publishBusAddress, untilClosed } from './prepare.js';

export type Part = ServiceName | 'broker';

/** `caulk run`: one part of the agent, until `scope` closes. */
export async function run(scope: Scope, part: Part, args: string[]): Promise<void> {
  const { config, log, supervised } = await prepare(scope, args);
  if (part === 'broker') {
    await publishBusAddress(config, await startBroker(scope, config, log));
  } else {
    await startApp(scope, part, config);
    if (config.nats !== undefined && !supervised) await publishBusAddress(config, config.nats);
  }
  if (!supervised) log.info(`${part} is ready`);
  await untilClosed(scope);
}
