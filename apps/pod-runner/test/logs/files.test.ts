import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { compress, planRotation, removeContainerLogs } from '../../src/resources/logs/files.js';
import { nextCheckMs } from '../../src/resources/logs/pace.js';

const NOW = Date.parse('2025-03-01T10:00:00Z');
const day = (number, suffix = '') => `0.log.2025020${number}-000000${suffix}`;

test('a rotation keeps the newest files, and clears what a crash left', () => {
  const siblings = [
    day(1, '.gz'),
    day(2, '.gz'),
    day(3),
    day(3, '.gz'),
    day(4),
    day(4, '.tmp'),
    '0.log.notes',
  ];
  expect(planRotation('0.log', siblings, 5, NOW)).toEqual({
    remove: [day(3), day(4, '.tmp'), day(1, '.gz')],
    rotateTo: '0.log.20250301-100000',
    compress: [day(4)],
  });
  expect(planRotation('0.log', [day(4)], 2, NOW)).toMatchObject({ remove: [day(4)], compress: [] });
});

test('a second rotation within a second overwrites nothing', () => {
  expect(planRotation('0.log', ['0.log.20250301-100000'], 5, NOW + 500).rotateTo).toBe(
    '0.log.20250301-100001',
  );
});

test.each([
  ['a busy log before it is full', 10_000, 8_000, 2_000, 1_250],
  ['a flood at a bounded rate', 100, 1e9, 1_000, 50],
  ['a log that has paused at twice the last wait', 100, 0, 1_000, 200],
])('the next check takes %s', (_name, atMs, bytes, bytesLeft, waitMs) => {
  expect(nextCheckMs({ atMs: 0, bytes: 0 }, { atMs, bytes }, bytesLeft)).toBe(waitMs);
});

test('a check that comes early does not make a quiet log look busy', () => {
  expect(nextCheckMs({ atMs: 0, bytes: 0 }, { atMs: 100, bytes: 0 }, 1_000, 8_000)).toBe(16_000);
  expect(nextCheckMs({ atMs: 0, bytes: 0 }, { atMs: 100, bytes: 100 }, 1_000, 8_000)).toBe(500);
});

test("a container's logs are removed, even while one is compressed, and no other's", async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  for (const name of ['0.log', day(1, '.gz'), day(2), '10.log', '1.log.20250201-000000']) {
    writeFileSync(join(directory, name), Buffer.alloc(1e6));
  }
  await Promise.all([
    compress(scope, realEnv.disk, join(directory, day(2))),
    removeContainerLogs(realEnv.disk, join(directory, '0.log')),
  ]);
  expect(readdirSync(directory).sort()).toEqual(['1.log.20250201-000000', '10.log']);
  await expect(
    removeContainerLogs(realEnv.disk, join(directory, 'gone/0.log')),
  ).resolves.toBeUndefined();
});
