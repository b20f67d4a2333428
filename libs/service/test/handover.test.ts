import { chmodSync, mkdirSync, statSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { handoverFile, isUnchangedSince, manifestChangedAt, seenAtOf } from '../src/handover.js';

test('a handover of format 1 opens', async () => {
  const file = handoverFile(realEnv, join(import.meta.dirname, 'fixtures/root-v1'));
  expect(await file.read()).toEqual({ kubeletReadUntil: 1798790400000 });
});

test.each([
  ['was read after its last change', { changedAt: 1_000, kubeletReadUntil: 0 }, true],
  ['changed later', { changedAt: 1_001, kubeletReadUntil: 0 }, false],
  [
    'changed later, under a kubelet that kept the pod',
    { changedAt: 5_000, kubeletReadUntil: 15_000 },
    true,
  ],
  [
    'changed later, and the pod may still be stopping',
    { changedAt: 5_000, kubeletReadUntil: 14_999 },
    false,
  ],
  ['could not be looked at', { changedAt: Infinity, kubeletReadUntil: 15_000 }, false],
])('a manifest that %s', (_, history, isUnchanged) => {
  expect(isUnchangedSince(1_000, { spec: { terminationGracePeriodSeconds: 10 } }, history)).toBe(
    isUnchanged,
  );
});

test("the kubelet's time of reading has nanoseconds and the node's zone", () => {
  const at = (time) => ({ annotations: { 'kubernetes.io/config.seen': time } });
  expect(seenAtOf([at('1970-01-01T01:00:02.345678901+01:00'), at('1970-01-01T00:00:01Z')])).toBe(
    2_345,
  );
  expect(seenAtOf([at('rubbish'), { annotations: {} }])).toBe(0);
});

test('an old date on a new file, and a new link to an old file, are changes', async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const [old, manifests] = [join(directory, 'old'), join(directory, 'manifests')];
  writeFileSync(old, '');
  utimesSync(old, 1, 1);
  const changedAt = await manifestChangedAt(realEnv.disk, old);
  expect(changedAt).toBeGreaterThan(Date.now() - 60_000);

  mkdirSync(manifests);
  symlinkSync(old, join(manifests, 'link'));
  // Until the file system's coarse clock has moved on.
  while (statSync(manifests).ctimeMs < changedAt + 2) chmodSync(manifests, 0o700);
  expect(await manifestChangedAt(realEnv.disk, join(manifests, 'link'))).toBeGreaterThan(changedAt);
});
