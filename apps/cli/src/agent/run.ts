import type { ServiceName } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import { busAddressFile, prepare, untilClosed } from '@caulk/service';
import { startBroker } from './broker/index.js';
import { startApp } from './entry-points.js';
import { publisherOf } from './publish.js';
import { HEARTBEAT_MS } from './watchdog.js';

export type Part = ServiceName | 'broker';

/** `caulk run`: one part of the agent, until `scope` closes. */
export async function run(scope: Scope, part: Part, args: string[]): Promise<void> {
  const { config, log, supervised } = await prepare(scope, args);
  const { nats: url, nodeName, rootDir } = config;
  // An empty line, by which the parent knows that this process is not frozen.
  if (supervised) scope.every(HEARTBEAT_MS, () => process.stdout.write('\n'));
  if (part === 'broker') {
    await startBroker(scope, config, log);
  } else {
    await startApp(scope, part, config);
    if (url !== undefined && !supervised) {
      await publisherOf(scope, busAddressFile(realEnv, rootDir), log)({ url, nodeName });
    }
  }
  if (!supervised) log.info(`${part} is ready`);
  await untilClosed(scope);
}
