export { startDevicePlugin } from './plugin.js';
export type {
  Allocation,
  Device,
  DevicePlugin,
  DevicePluginOptions,
  Preference,
  Tally,
} from './types.js';
