import { optionalSetting, type Setting, setting } from '../config/setting.js';
import { duration, path } from '../config/value-types.js';

function deadline(about: string, defaultMs: number, flag: string): Setting<number> {
  return setting({ about, type: duration, default: defaultMs, flag });
}

export const DEVICE_SETTINGS = {
  devicePluginDir: optionalSetting({
    about: 'Where kubelet.sock is served, if not in device-plugins under the root directory',
    type: path,
    flag: 'device-plugin-dir',
  }),
  pluginRescanPeriodMs: setting({
    about: 'How often plugins_registry is listed in case an event was lost; 0 turns that off',
    type: duration,
    default: 60_000,
    flag: 'plugin-rescan-period',
    zeroIsAValue: true,
  }),
  deviceExpiryMs: setting({
    about: 'How long a resource keeps its capacity after its last plugin has gone',
    type: duration,
    default: 300_000,
    flag: 'device-expiry',
  }),
  pluginDialTimeoutMs: deadline(
    "How long a plugin's socket is dialled",
    10_000,
    'plugin-dial-timeout',
  ),
  pluginInfoTimeoutMs: deadline('The deadline of GetInfo', 1_000, 'plugin-info-timeout'),
  pluginNotifyTimeoutMs: deadline(
    'The deadline of NotifyRegistrationStatus',
    5_000,
    'plugin-notify-timeout',
  ),
  pluginOptionsTimeoutMs: deadline(
    'The deadline of GetDevicePluginOptions',
    10_000,
    'plugin-options-timeout',
  ),
  preferredAllocationTimeoutMs: deadline(
    'The deadline of GetPreferredAllocation',
    30_000,
    'preferred-allocation-timeout',
  ),
  allocateTimeoutMs: deadline(
    "The deadline of a device plugin's Allocate",
    120_000,
    'allocate-timeout',
  ),
  preStartTimeoutMs: deadline('The deadline of PreStartContainer', 30_000, 'pre-start-timeout'),
  csiNodeInfoTimeoutMs: deadline(
    "The deadline of a CSI driver's NodeGetInfo",
    120_000,
    'csi-node-info-timeout',
  ),
};
