import type { Scope } from '@caulk/scope';
import { untilClosed } from '@caulk/service';
import { runOk, spawnOwned } from '../lab/process.js';
import { tempDir } from '../lab/temp-dir.js';
import { ensurePrograms } from '../programs/ensure.js';
import { pathWithPrograms } from '../programs/find.js';
import { CAULK, startSamplePlugin, suggest } from './sample.js';

/** The demo without root or a runtime: the sample plugin, and the services that serve it. */
export async function runPluginHalf(scope: Scope): Promise<void> {
  const rootDir = tempDir(scope);
  const [noBroker] = await ensurePrograms(['nats-server']);
  if (noBroker === undefined) {
    for (const part of ['broker', 'device-manager', 'plugin-watcher']) {
      const env = { PATH: pathWithPrograms() };
      const started = spawnOwned(scope, CAULK, ['run', part, '--root-dir', rootDir], { env });
      await started.waitForOutput(`${part} is ready`);
    }
  }
  const plugin = await startSamplePlugin(scope, rootDir);
  const check = ['plugin', 'check', plugin.socket];
  if (noBroker === undefined) {
    await plugin.ready();
    const ask = (command: string): string[] => [command, '--root-dir', rootDir];
    console.log(`\n${(await runOk(scope, CAULK, ask('plugins'))).trimEnd()}`);
    suggest([CAULK, ...ask('devices')], [CAULK, ...check]);
  } else {
    console.log(`The services cannot run either: ${noBroker}. The plugin is checked alone.\n`);
    console.log((await runOk(scope, CAULK, check)).trimEnd());
    suggest([CAULK, ...check]);
  }
  await untilClosed(scope);
}
