import { GrpcError, status } from '@caulk/grpc';
import {
  NodeServiceCapability_RPC_Type as Capability,
  VolumeCapability_AccessMode_Mode as Mode,
} from '@caulk/proto/csi';
import { expect, test } from 'vitest';
import { DriverError } from '../src/csi/drivers.js';
import { expansionOf } from '../src/expansion.js';
import { capabilityOf, needsFsGroup } from '../src/csi/requests.js';
import { Layout } from '../src/layout.js';
import { volumesInUse } from '../src/views.js';

const GIB = 1024n ** 3n;
const driverWith = (...names) => ({ can: (each) => names.includes(Capability[each]) });
const volumeWith = (accessModes, more = {}, source = {}) => ({
  volumeMode: 'Filesystem',
  mountOptions: [],
  accessModes,
  source: { kind: 'csi', ...source },
  ...more,
});

test.each([
  ['ReadWriteOnce', 'SINGLE_NODE_WRITER', 'SINGLE_NODE_MULTI_WRITER'],
  ['ReadWriteOncePod', 'SINGLE_NODE_WRITER', 'SINGLE_NODE_SINGLE_WRITER'],
  ['ReadOnlyMany', 'MULTI_NODE_READER_ONLY', 'MULTI_NODE_READER_ONLY'],
  ['ReadWriteMany', 'MULTI_NODE_MULTI_WRITER', 'MULTI_NODE_MULTI_WRITER'],
])('a volume that is %s first is asked for as %s, or %s', (first, ...expected) => {
  const volume = volumeWith([first, 'ReadWriteMany']);
  const drivers = [driverWith(), driverWith('SINGLE_NODE_MULTI_WRITER')];
  const modes = drivers.map((driver) => Mode[capabilityOf({ volume }, driver).accessMode.mode]);
  expect(modes).toEqual(expected);
});

test("the root group is a group too, for a driver that takes the pod's", () => {
  const wish = { volume: volumeWith(['ReadWriteOnce']), fsGroup: 0 };
  const groupFor = (driver) => capabilityOf(wish, driver).mount.volumeMountGroup;
  expect([driverWith('VOLUME_MOUNT_GROUP'), driverWith()].map(groupFor)).toEqual(['0', '']);
});

test.each([
  [undefined, 'ReadWriteOnce', 'ext4', [], true],
  [undefined, 'ReadWriteOncePod', 'ext4', [], true],
  [undefined, 'ReadWriteOnce', undefined, [], false],
  [undefined, 'ReadWriteMany', 'ext4', [], false],
  ['File', 'ReadWriteMany', undefined, [], true],
  ['File', 'ReadWriteOnce', 'ext4', ['VOLUME_MOUNT_GROUP'], false],
  ['None', 'ReadWriteOnce', 'ext4', [], false],
])('fsGroupPolicy %s, %s, fsType %s, %j: %s', (fsGroupPolicy, mode, fsType, can, expected) => {
  const wish = { claim: {}, volume: volumeWith([mode], {}, { fsType }) };
  expect(needsFsGroup(wish, { fsGroupPolicy }, driverWith(...can))).toBe(expected);
});

test.each([
  [{ resizeStatus: 'NodeResizePending' }, {}, 'node and claim'],
  [{ resizeStatus: 'NodeResizeInProgress' }, {}, 'node and claim'],
  [{ fileSystemResizePending: true }, {}, 'node and claim'],
  [{ resizeStatus: 'ControllerResizeInProgress' }, {}, 'none'],
  [{ resizeStatus: 'NodeResizeInfeasible', fileSystemResizePending: true }, {}, 'none'],
  [{}, {}, 'none'],
  [{ resizeStatus: 'NodeResizePending' }, { readOnly: true }, 'none'],
  [{ resizeStatus: 'NodeResizePending' }, { known: 2n * GIB }, 'none'],
  [{ capacity: '2048Mi' }, {}, 'none'],
  [{ capacity: '2048Mi' }, { mode: 'ReadWriteMany' }, 'node only'],
  [{ capacity: '2Gi', nodeExpansionNotRequired: true }, { mode: 'ReadWriteMany' }, 'none'],
])('a volume that has grown, with the claim %j (%#)', (claim, use, expected) => {
  const { mode = 'ReadWriteOnce', readOnly = false, known = GIB } = use;
  const volume = volumeWith([mode], { capacity: '2Gi' });
  const wish = { claim: { capacity: '1Gi', ...claim }, volume, readOnly };
  expect(expansionOf(wish, known)).toBe(expected);
});

test("a driver's error loses the secrets that it repeats, even where it is cut", () => {
  const secrets = ['pass"word\n', 'token-123456789'];
  const details = `${JSON.stringify(secrets[0])} pass"word ${'.'.repeat(975)}${secrets[1]}`;
  const error = new DriverError(
    'NodeStageVolume',
    new GrpcError(status.INTERNAL, details),
    secrets,
  );
  expect(error.message).toMatch(/^NodeStageVolume: INTERNAL: "\*\*\*" \*\*\* \.+\*\*\*$/);
  expect([error.finalCode, error.cause]).toEqual([status.INTERNAL, undefined]);
});

test.each(['CANCELLED', 'DEADLINE_EXCEEDED', 'UNAVAILABLE', 'RESOURCE_EXHAUSTED', 'ABORTED'])(
  'after %s a call may yet take effect',
  (name) => {
    expect(new DriverError('call', new GrpcError(status[name], ''), []).finalCode).toBeUndefined();
  },
);

test('no name leads out of its directory, or into that of another kind', () => {
  const layout = new Layout('/root');
  for (const name of ['', '.', '..', 'a/b', 'a\nb', 'volumeDevices']) {
    expect(() => layout.csiVolume(name, 'handle')).toThrow('the driver name');
  }
  expect(() => layout.csiDevice('publish')).toThrow('"publish" would lead out');
  expect(layout.csiVolume('d.io', '../../x')).toMatch(/^\/root\/[\w./]+\/d\.io\/[0-9a-f]{64}$/);
});

test('a volume is in use while it is staged, and one that is unknown keeps all in use', () => {
  const csi = (volumeHandle, more = {}) => ({ csi: { driver: 'd', volumeHandle, ...more } });
  const stage = (more) => ({ about: { kind: 'csi' }, ...more });
  const mounters = [csi('a', { needsAttachment: true }), csi('a'), csi('b', { inline: true })];
  expect(volumesInUse(mounters, [stage(csi('a')), stage(csi('c'))])).toEqual({
    volumes: [
      { name: 'kubernetes.io/csi/d^a', needsAttachment: true },
      { name: 'kubernetes.io/csi/d^c' },
    ],
    incomplete: false,
  });
  expect(volumesInUse([], [stage({})]).incomplete).toBe(true);
  expect(volumesInUse([{ isUnidentified: true }], []).incomplete).toBe(true);
});
