import { backsOff } from './backs-off.js';
import { claimsConverge, hasClaims } from './claims.js';
import { devicesConverge } from './devices-converge.js';
import { gracefulStop } from './graceful-stop.js';
import type { Invariant } from './invariant.js';
import { keepsContainer } from './keeps-container.js';
import { keepsData } from './keeps-data.js';
import { keepsSecrets } from './keeps-secrets.js';
import { noDeleteThroughMount, troubleStaysWithPod } from './mounts.js';
import { noCrash } from './no-crash.js';
import { nothingLeft } from './nothing-left.js';
import { oneHolder } from './one-holder.js';
import { pinsConverge } from './pins-converge.js';
import { podsConverge } from './pods-converge.js';
import { relievesPressure } from './pressure.js';
import { resizesConverge } from './resizes-converge.js';
import { runsOnce } from './runs-once.js';
import { hasVolumes, keepsVolumeData, oneWriter, volumeOrder, volumesConverge } from './volumes.js';

export const INVARIANTS: Invariant[] = [
  oneHolder,
  keepsContainer,
  gracefulStop,
  keepsData,
  runsOnce,
  noDeleteThroughMount,
  troubleStaysWithPod,
  backsOff,
  noCrash,
  hasVolumes,
  keepsVolumeData,
  volumeOrder,
  oneWriter,
  hasClaims,
  keepsSecrets,
  relievesPressure,
  podsConverge,
  resizesConverge,
  pinsConverge,
  devicesConverge,
  volumesConverge,
  claimsConverge,
  nothingLeft,
];
