export { withLocalAuthority } from './authority.js';
export type { DeviceList, DeviceState } from './device-list.js';
export { DevicePluginConnection, type DevicePluginTimeouts } from './device-plugin.js';
export { getCsiNodeInfo, keepDraChannel, loadCsiTypes } from './drivers.js';
export { causeOf, clip, quote, step } from './errors.js';
export {
  kubeletSocketIn,
  refuseLiveDirectory,
  removeSockets,
  serveKubeletSocket,
} from './kubelet-socket.js';
export { beginHandshake, type Handshake } from './registration.js';
export {
  checkDevicePlugin,
  checkDriverName,
  chooseCsiVersion,
  chooseDraVersion,
  compareCsiVersions,
  DEVICE_PLUGIN_VERSION,
  resolveAdvertisedEndpoint,
  resolveEndpoint,
  unknownTypeError,
} from './validation.js';
export { watchEntry } from './watch-entry.js';
