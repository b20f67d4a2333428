import { backsOff } from './backs-off.js';
import { devicesConverge } from './devices-converge.js';
import { gracefulStop } from './graceful-stop.js';
import type { Invariant } from './invariant.js';
import { keepsContainer } from './keeps-container.js';
import { keepsData } from './keeps-data.js';
import { noDeleteThroughMount, troubleStaysWithPod } from './mounts.js';
import { noCrash } from './no-crash.js';
import { nothingLeft } from './nothing-left.js';
import { oneHolder } from './one-holder.js';
import { podsConverge } from './pods-converge.js';
import { runsOnce } from './runs-once.js';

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
  podsConverge,
  devicesConverge,
  nothingLeft,
];
