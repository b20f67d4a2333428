import { checkLeaks } from '@caulk/scope/testing';
import { beforeEach } from 'vitest';
import { inCi, whyUnmet } from '../lab/needs.js';
import { forgetEndedProcesses, lastOutputs } from '../lab/output.js';
import { discountProgressTimer } from './progress-timer.js';

beforeEach(({ task, skip, onTestFailed, onTestFinished }) => {
  const obstacle = task.file.name.endsWith('.lab.test.ts') && whyUnmet('namespaces');
  if (obstacle && inCi()) throw new Error(`CI may not skip a test: ${obstacle}`);
  if (obstacle) skip(obstacle);

  forgetEndedProcesses();
  discountProgressTimer();
  const leaks = checkLeaks();
  // Registered first, so it runs after every other clean-up of the test.
  onTestFinished(() => {
    discountProgressTimer();
    return leaks.verify();
  });
  onTestFailed(() => lastOutputs().forEach((lines) => console.error(lines)));
});
