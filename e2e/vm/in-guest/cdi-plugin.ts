// A device plugin that gives its device by a CDI name alone.
import { startDevicePlugin } from '@caulk/plugin-kit';
import { Scope } from '@caulk/scope';

await startDevicePlugin(Scope.root('plugin'), {
  resourceName: 'example.com/widget',
  devices: ['w0'],
  allocate: (ids) => ({ cdiDevices: ids.map((id) => `example.com/widget=${id}`) }),
});
