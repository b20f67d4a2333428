import { join } from 'node:path';
import { describeWith } from '@caulk/tools/lab';
import { describe, expect, test } from 'vitest';
import { containerIdOf, NEEDS, shared } from '../cluster/support.js';
import { startLab } from './lab.js';
import { SLOW_CASES } from './requests.js';
import { compareWithKubelet } from './same-requests.js';
import { isMounted } from './scene.js';
import { sideBySide } from './stories.js';

describeWith(NEEDS, 'volumes', () => {
  const lab = shared(startLab);

  describe("at a pod's sync", () => {
    const story = sideBySide(lab);
    compareWithKubelet(story, SLOW_CASES);

    story(
      'renewal',
      'a republish that fails gives a warning, touches nothing, and is repeated',
      async (scene) => {
        await scene.addDriver({ object: { requiresRepublish: true } });
        await scene.addVolume();
        const before = await scene.runPod();
        const refusal = scene.faults.fail('nodePublishVolume', { times: Infinity });
        await scene.reached(refusal, 3);
        await scene.hasEvent(/^FailedMount: .*it stays mounted as it is/);
        expect(isMounted(join(scene.publishDir(), 'mount'))).toBe(true);
        expect(containerIdOf(await scene.ready())).toBe(containerIdOf(before));
        expect(await lab.sh(before, 'cat /data/kept')).toBe('precious');
      },
    );
  });

  test('leave nothing behind', () => lab.expectClean());
});
