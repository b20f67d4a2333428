import { describeWith } from '@caulk/tools/lab';
import { describe } from 'vitest';
import { NEEDS, shared } from '../cluster/support.js';
import { accessTests } from './access.js';
import { startLab } from './lab.js';
import { lifecycleTests } from './lifecycle.js';
import { restartTests } from './restarts.js';
import { secretTests } from './secrets.js';
import { streamTests } from './streams.js';
import { volumeAndVariableTests } from './volumes-and-variables.js';

// One file, so that they share one control plane.
describeWith(
  [...NEEDS, 'docker-registry', 'kubelet', 'iptables', 'ip6tables'],
  'a node of a cluster',
  () => {
    const lab = shared(startLab);
    describe('access', () => accessTests(lab));
    describe('streams and figures', () => streamTests(lab));
    describe('volumes and variables', () => volumeAndVariableTests(lab));
    describe('secrets', () => secretTests(lab));
    describe('lives of pods', () => lifecycleTests(lab));
    describe('restarts', () => restartTests(lab));
  },
);
