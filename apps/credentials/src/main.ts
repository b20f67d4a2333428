import { prepare, runProcess } from '@caulk/service';
import { makeCredentials } from './index.js';

await runProcess('credentials', async (scope) => {
  const { config, log } = await prepare(scope, process.argv.slice(2));
  await makeCredentials(scope, config, log);
  log.info('each service has its bus user');
});
