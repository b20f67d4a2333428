import type { ServiceName } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import { busAddressFile, prepare, untilClosed } from '@caulk/service';
import { startBroker } from './broker.js';
import { startApp } from './entry-points.js';

export type Part = ServiceName | 'broker';

/** `caulk run`: one part of the agent, until `scope` closes. */
export async function run(scope: Scope, part: Part, args: string[]): Promise<void> {
  const { config, log, supervised } = await prepare(scope, args);
  const publish = (url: string): Promise<void> =>
    busAddressFile(realEnv, config.rootDir).write({ url, nodeName: config.nodeName });
  if (part === 'broker') {
    await publish(await startBroker(scope, config, log));
  } else {
    await startApp(scope, part, config);
    if (config.nats !== undefined && !supervised) await publish(config.nats);
  }
  if (!supervised) log.info(`${part} is ready`);
  await untilClosed(scope);
}
