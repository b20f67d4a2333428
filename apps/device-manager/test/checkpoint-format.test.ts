import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decodeCheckpoint, encodeCheckpoint, salvageEntries } from '../src/checkpoint-format.js';

const fixture = (name) => readFileSync(new URL(`fixtures/${name}`, import.meta.url), 'utf8');

test('a stored checkpoint is read, and written back byte for byte', () => {
  const text = fixture('checkpoint-one-entry');
  const checkpoint = decodeCheckpoint(text);
  expect(checkpoint.entries).toMatchObject([
    { podUid: 'u1', container: 'c', resource: 'a.io/x', devices: new Map([['d0', []]]) },
  ]);
  expect(encodeCheckpoint(checkpoint)).toBe(text);
});

test('one that kubelet 1.34 wrote is read, with its NUMA nodes', () => {
  const { entries } = decodeCheckpoint(fixture('checkpoint-kubelet-1.34'));
  expect(entries.find(({ resource }) => resource === 'example.com/gpu').devices).toEqual(
    new Map([
      ['g0', [2, 10]],
      ['g<1>é', []],
    ]),
  );
});

test.for([
  [[], 3467439661],
  [[['nvidia.com/gpu', ['GPU-0650a168-e770-3ea8-8ac3-8a1d419763e0']]], 3952659280],
])("the checksum of %j is the kubelet's", ([registered, checksum]) => {
  expect(
    JSON.parse(encodeCheckpoint({ entries: [], registered: new Map(registered) })),
  ).toMatchObject({
    Data: { PodDeviceEntries: null },
    Checksum: checksum,
  });
});

test('any checkpoint comes back as it was written', () => {
  const text = fc.string({ unit: 'grapheme' });
  const nodes = fc
    .uniqueArray(fc.nat(12), { maxLength: 3 })
    .map((each) => each.sort((a, b) => a - b));
  const devices = fc.array(fc.tuple(text, nodes)).map((pairs) => new Map(pairs));
  const response = fc.option(
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    { nil: undefined },
  );
  const entries = fc.array(
    fc.record({ podUid: text, container: text, resource: text, devices, response }),
  );
  fc.assert(
    fc.property(entries, (drawn) => {
      const checkpoint = { entries: drawn, registered: new Map([['a.io/x', []]]) };
      expect(decodeCheckpoint(encodeCheckpoint(checkpoint))).toEqual(checkpoint);
    }),
    { seed: 3 },
  );
});

test('damage is noticed, and whole entries are salvaged without their responses', () => {
  const text = fixture('checkpoint-one-entry');
  expect(() => decodeCheckpoint(text.replace('d1', 'd2'))).toThrow('its checksum does not match');
  expect(() => decodeCheckpoint('{"Data":[]}')).toThrow("the kubelet's format");
  expect(salvageEntries(text.slice(0, -40))).toMatchObject([{ podUid: 'u1', response: undefined }]);
  expect(salvageEntries(text.slice(0, 60))).toEqual([]);
});
