export { loopDevicesOver, loopDevicesUnder } from '../loop-devices.js';
export { LabCsiDriver, startCsiDriver } from './driver.js';
export { addDisk } from './disks.js';
export { pathsUnder, volumeLeftovers } from './leftovers.js';
export {
  addBoundClaim,
  CSI_DRIVERS,
  PERSISTENT_VOLUMES,
  playAttacher,
  VOLUME_CLAIMS,
} from './objects.js';
