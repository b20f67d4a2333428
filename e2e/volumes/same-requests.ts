import { expect } from 'vitest';
import { withDifferences } from './differences.js';
import { recordedFor } from './recording.js';
import { CASES } from './requests.js';

export function compareWithKubelet(story, ids) {
  for (const id of ids) {
    story(id, 'does as the kubelet does', async (scene) => {
      expect(await CASES[id](scene)).toEqual(withDifferences(id, recordedFor(id)));
    });
  }
}
