// Sends a changed list of 100,000 devices twice a second, until it is stopped.
import { runProcess } from '@caulk/service';
import { numbered, startPlugin } from '../driver/rig.js';

await runProcess('restless-plugin', async (scope) => {
  const ids = numbered('GPU-6d1b7c0e-91f4-4a57-b0c3', 100_000);
  const plugin = await startPlugin(scope, { resourceName: 'example.com/restless', devices: ids });
  await plugin.ready();
  console.log('registered');
  for (let round = 0; ; round++) {
    plugin.setDevices(ids.map((id, index) => ({ id, healthy: (index + round) % 2 === 0 })));
    await scope.sleep(500);
  }
});
