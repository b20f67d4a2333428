import { readScheduledPod } from '@caulk/pod-spec';
import { expect, test } from 'vitest';
import { MissingError } from '../../src/pod/object-content.js';
import { startFailure } from '../../src/pod/redaction.js';
import { readVariables } from '../../src/pod/variables.js';
import { refreshed } from '../../src/resources/volumes/refresh.js';

const FINE = { versions: new Map(), dueAt: 0, failures: 0, complaint: undefined };
const reader = (renewAt = Infinity) => ({ versions: new Map(), renewAt });

test('a failing refresh backs off, and is reported once it is more than a blip', () => {
  const outcomes = [FINE];
  for (let tries = 0; tries < 7; tries++) {
    outcomes.push(refreshed(reader(), [new Error('away')], outcomes.at(-1), 0));
  }
  expect(outcomes.map(({ dueAt }) => dueAt / 1000)).toEqual([0, 1, 2, 4, 8, 16, 30, 30]);
  expect(outcomes.findIndex(({ complaint }) => complaint === 'away')).toBe(5);
  expect(refreshed(reader(5_000), [new Error('away')], outcomes.at(-1), 0).dueAt).toBe(5_000);
  expect(refreshed(reader(), [], outcomes.at(-1), 0)).toEqual({ ...FINE, dueAt: Infinity });
  const missing = new Error('gone', { cause: new MissingError() });
  expect(refreshed(reader(), [missing], FINE, 0).complaint).toBe('gone');
});

test.each([
  [Buffer.of(0xff, 0xfe), 'is not text'],
  [Buffer.alloc(128 * 1024, 'x'), 'is longer than the 128 KiB'],
])('a value that no process can have is refused by name (%#)', async (value, problem) => {
  const object = async () => ({ text: {}, base64: { KEY: value.toString('base64') } });
  const container = { envFrom: [{ secretRef: { name: 'keys' } }] };
  await expect(readVariables({ object }, container)).rejects.toThrow(
    `variable KEY, from secret "keys", ${problem}`,
  );
});

test("the runtime's message is withheld only where it could quote a Secret", () => {
  const envFrom = [{ secretRef: { name: 'keys' } }];
  expect(startFailure({ envFrom, args: ['run $(KEY)'] }, 'quoted')).not.toContain('quoted');
  expect(startFailure({ envFrom, command: ['run', '$(KEY)'] }, 'quoted')).toBe('quoted');
  expect(startFailure({ command: ['$(PLAIN)'] }, 'quoted')).toBe('quoted');
});

test('a source that Caulk lacks, or has never heard of, is named', () => {
  const sources = [{ secret: { name: 'a' } }, { newBundle: { path: 'b' } }];
  const { unsupported } = readScheduledPod({
    metadata: { name: 'web', namespace: 'default', uid: 'uid' },
    spec: {
      newHint: true,
      containers: [{ name: 'main', image: 'x', env: [{ name: 'A', valueFrom: { newRef: {} } }] }],
      volumes: [
        { name: 'a', projected: { sources } },
        { name: 'b', newDisk: {} },
        { name: 'c', rbd: {} },
      ],
    },
  });
  expect(unsupported.map((line) => line.split(' is not supported')[0])).toEqual([
    'spec.volumes[2].rbd',
    'spec.containers[0].env[0].valueFrom.newRef',
    'spec.volumes[0].projected.sources[1].newBundle',
    'spec.volumes[1].newDisk',
  ]);
});
