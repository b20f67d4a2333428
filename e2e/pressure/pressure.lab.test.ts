import { describeWith } from '@caulk/tools/lab';
import { describe } from 'vitest';
import { NEEDS, shared } from '../cluster/support.js';
import { diskTests } from './disk.js';
import { startLab } from './lab.js';
import { memoryTests } from './memory.js';
import { roomTests } from './room.js';

// One file, so that they share one control plane.
describeWith(NEEDS, 'a node that runs short', () => {
  const lab = shared(startLab);
  describe('of memory and PIDs', () => memoryTests(lab));
  describe('of disk', () => diskTests(lab));
  describe('of room', () => roomTests(lab));
});
