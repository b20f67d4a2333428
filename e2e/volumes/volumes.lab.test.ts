import { describeWith } from '@caulk/tools/lab';
import { describe, test } from 'vitest';
import { NEEDS, shared } from '../cluster/support.js';
import { badInputStories } from './bad-input.js';
import { crashStories, lostRecordsStory } from './crashes.js';
import { databaseStory } from './database.js';
import { driverStories } from './drivers.js';
import { startLab } from './lab.js';
import { localStories } from './local.js';
import { addMountHelper, nfsStories } from './nfs.js';
import { CASES, SLOW_CASES } from './requests.js';
import { compareWithKubelet } from './same-requests.js';
import { sideBySide } from './stories.js';

// One file, so that they share one control plane.
describeWith([...NEEDS, 'redis-check-rdb'], 'volumes', () => {
  const lab = shared(async (scope) => {
    addMountHelper(scope);
    return startLab(scope, { args: ['--log-level=debug'] });
  });
  const group = (name, atOnce, ...parts) =>
    describe(name, () => {
      const story = sideBySide(lab, atOnce);
      for (const part of parts) part(story);
    });
  const quick = Object.keys(CASES).filter((id) => !SLOW_CASES.includes(id));

  group('in ordinary use', 9, (story) => compareWithKubelet(story, quick), localStories);
  group('with faults and bad input', 12, nfsStories, driverStories, badInputStories);
  group('through a crash', Infinity, crashStories);
  group('with no record', 1, lostRecordsStory);
  group('a StatefulSet', 1, databaseStory);
  test('leave nothing behind', () => lab.expectClean());
});
