import { delayCalls, failCalls, hangCalls } from './calls.js';
import { stepClock } from './clock.js';
import {
  createPod,
  deletePod,
  forceDelete,
  growVolume,
  replacePod,
  stopApiServer,
} from './cluster.js';
import { endContainer, endSandbox, sandboxesDieAtStart, sickenContainer } from './containers.js';
import { breakDevice } from './devices.js';
import { fillDisk, hangFileServer, loseFileEvents, slowDisk } from './disk.js';
import { drainNode } from './drain.js';
import { delayDrivers, failDrivers, interruptDriver } from './drivers.js';
import type { Fault } from './fault.js';
import { removeManifest, restoreManifest, writeManifest } from './manifests.js';
import { delayMessages, loseMessages, repeatMessages, stopBroker } from './messages.js';
import { growMemory, overfillVolume, resizePod } from './pressure.js';
import {
  freeze,
  killAgent,
  killPlugin,
  killRuntime,
  killService,
  reboot,
  restart,
} from './processes.js';
import { loseRecord } from './records.js';
import { damageClaimCheckpoint, damageVolumeRecord } from './volume-records.js';

/** The operator's ordinary work, which every seed has. */
export const CHURN: Fault[] = [writeManifest, removeManifest, restoreManifest];

/** In a cluster most pods are scheduled. */
export const CLUSTER_CHURN: Fault[] = [
  createPod,
  deletePod,
  replacePod,
  ...[writeManifest, removeManifest].map((fault) => ({ ...fault, weight: 1 })),
];

export const FAULTS: Fault[] = [
  endContainer,
  sickenContainer,
  endSandbox,
  sandboxesDieAtStart,
  breakDevice,
  killService,
  killAgent,
  killPlugin,
  killRuntime,
  restart,
  freeze,
  reboot,
  loseMessages,
  repeatMessages,
  delayMessages,
  stopBroker,
  failCalls,
  hangCalls,
  delayCalls,
  fillDisk,
  slowDisk,
  hangFileServer,
  loseFileEvents,
  loseRecord,
  stepClock,
  drainNode,
  overfillVolume,
];

/** What a node in a cluster has besides. */
export const CLUSTER_FAULTS: Fault[] = [
  forceDelete,
  growVolume,
  stopApiServer,
  failDrivers,
  delayDrivers,
  interruptDriver,
  damageVolumeRecord,
  damageClaimCheckpoint,
  growMemory,
  resizePod,
];
