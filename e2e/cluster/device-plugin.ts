// Runs in a DaemonSet's container.
import { startDevicePlugin } from '@caulk/plugin-kit';
import { Scope } from '@caulk/scope';

const scope = Scope.root('plugin');
process.on('SIGTERM', () => process.exit());
await startDevicePlugin(scope, {
  resourceName: 'example.com/widget',
  devices: ['w0', 'w1'],
  allocate: (ids) => ({ envs: { WIDGETS: ids.join() } }),
});
