export {
  type LoopDevice,
  loopDevicesOver,
  loopDevicesUnder,
  releaseLoopDevices,
} from '../loop-devices.js';
export type { CsiCall, CsiMethod } from './calls.js';
export {
  CSI_DRIVER_NAME,
  CSI_USAGE,
  type CsiCapability,
  type CsiDriverOptions,
  LabCsiDriver,
  startCsiDriver,
} from './driver.js';
export { addDisk } from './disks.js';
export type { Fault } from './faults.js';
export { pathsUnder, volumeLeftovers } from './leftovers.js';
export {
  addBoundClaim,
  CSI_DRIVERS,
  PERSISTENT_VOLUMES,
  playAttacher,
  VOLUME_CLAIMS,
  type VolumeSpec,
} from './objects.js';
