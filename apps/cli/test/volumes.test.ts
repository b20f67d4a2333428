import { expect, test } from 'vitest';
import { renderVolumes, waitingPods } from '../src/commands/volumes.js';

const identity = (name) => ({ uid: `${name}-uid`, name, namespace: 'ns' });
const waits = (name, reason) => ({
  pod: { metadata: identity(name) },
  waiting: { reason, message: `why ${name}` },
});

test('each volume has a row, and so has a pod whose wait none of them explains', () => {
  const csi = { volume: 'pv', kind: 'csi', driver: 'd.example', volumeMode: 'Filesystem' };
  const stats = { usedBytes: 1536, capacityBytes: 2 ** 30 };
  const volumes = [
    { ...csi, state: 'staged' },
    { ...csi, state: 'mounted', pod: identity('db'), claim: { name: 'data' }, stats },
    { ...csi, state: 'mounting', pod: identity('slow'), message: 'for the driver' },
    { volume: 'old', kind: 'nfs', volumeMode: 'Filesystem', state: 'found', pod: { uid: 'u' } },
  ];
  const pods = [waits('slow', 'FailedMount'), waits('unbound', 'FailedMount'), waits('x', 'Other')];
  expect(
    renderVolumes(volumes, waitingPods(pods, volumes)).map((row) => row.split(/ {2,}/)),
  ).toEqual([
    ['VOLUME', 'CLAIM', 'POD', 'SOURCE', 'MODE', 'STATE', 'USED', 'MESSAGE'],
    ['-', '-', 'ns/unbound', '-', '-', 'waiting', '-', 'why unbound'],
    ['old', '-', 'UID u', 'nfs', 'Filesystem', 'found', '-'],
    ['pv', '-', '-', 'd.example', 'Filesystem', 'staged', '-'],
    ['pv', '-', 'ns/slow', 'd.example', 'Filesystem', 'mounting', '-', 'for the driver'],
    ['pv', 'data', 'ns/db', 'd.example', 'Filesystem', 'mounted', '1.5Ki/1Gi'],
  ]);
});
