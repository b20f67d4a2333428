import { testScope } from '@caulk/scope/testing';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { NEEDS } from '../cluster/support.js';
import { startCluster } from './lab.js';
import { formatRecording, RECORDING } from './recording.js';
import { CASES } from './requests.js';
import { Scene } from './scene.js';

describeWith([...NEEDS, 'kubelet'], 'the real kubelet', () => {
  test('does with volumes what the recording says', { timeout: 600_000 }, async () => {
    await using scope = testScope();
    const lab = await startCluster(scope);
    await lab.startKubelet(scope);
    const cases = Object.entries(CASES).map(async ([id, play]) => [
      id,
      await play(new Scene(scope, lab, id)).catch((error) => [`failed: ${error.message}`]),
    ]);
    const recording = formatRecording(Object.fromEntries(await Promise.all(cases)));
    await expect(recording).toMatchFileSnapshot(RECORDING);
    expect(recording).not.toMatch(/^failed: /m);
  });
});
