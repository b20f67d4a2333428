import { expect, test } from 'vitest';
import { attachmentOutcome } from '../src/storage/attachment.js';
import { bindingRefusal, claimNameOf, claimRefusal, volumeFrom } from '../src/storage/binding.js';
import { driverMetadata, entryOf, mayBeRegistering } from '../src/storage/node-info.js';
import { nextInUse } from '../src/storage/volumes-in-use.js';

const pod = {
  metadata: { name: 'db', namespace: 'ns', uid: 'pod-uid' },
  spec: { volumes: [{ name: 'tmp', ephemeral: {} }, { name: 'plain' }] },
};
const claim = (metadata = {}, phase = 'Bound') => ({
  metadata: { name: 'c', namespace: 'ns', uid: 'claim-uid', ...metadata },
  spec: { volumeName: 'pv' },
  status: { phase },
});
const ownedBy = (uid, controller = true) => claim({ ownerReferences: [{ uid, controller }] });
const deleted = { deletionTimestamp: '2030-01-01T00:00:00Z' };

test.each([
  [claim(), false, 'fine'],
  [claim({}, 'Pending'), false, 'PVC is not bound'],
  [claim(deleted), false, 'PVC is being deleted'],
  [claim({ ...deleted, finalizers: ['kubernetes.io/pvc-protection'] }), false, 'fine'],
  [ownedBy('pod-uid'), true, 'fine'],
  [ownedBy('pod-uid', false), true, 'pod is not owner'],
  [ownedBy('earlier-pod'), true, 'pod is not owner'],
])('claim %#', (given, generated, verdict) => {
  expect(claimRefusal(pod, given, generated) ?? 'fine').toContain(verdict);
});

test("a generic ephemeral volume's claim is named after its pod", () => {
  expect(claimNameOf(pod, 'tmp')).toEqual({ name: 'db-tmp', generated: true });
  expect(() => claimNameOf(pod, 'plain')).toThrow('no volume "plain"');
});

test('a volume must point back to this very claim', () => {
  const refusal = (claimRef) =>
    bindingRefusal(claim(), { metadata: { name: 'pv' }, spec: { claimRef } });
  expect(refusal({ uid: 'claim-uid' })).toBeUndefined();
  expect(refusal({ uid: 'earlier' })).toContain('does not point to claim.UID claim-uid');
  expect(refusal(undefined)).toContain('not yet bound');
});

test("a volume's annotations give its group, and its options unless it is a driver's", () => {
  const read = (source, gid) => {
    const annotations = {
      'pv.beta.kubernetes.io/gid': gid,
      'volume.beta.kubernetes.io/mount-options': 'soft,ro',
    };
    return volumeFrom({ metadata: { annotations }, spec: { ...source, mountOptions: ['hard'] } });
  };
  expect(read({ nfs: {} }, '55')).toMatchObject({ gid: 55, mountOptions: ['soft', 'ro'] });
  expect(read({ csi: {} }, 'staff')).toMatchObject({ gid: undefined, mountOptions: ['hard'] });
});

const [A, B] = ['kubernetes.io/csi/d^a', 'kubernetes.io/csi/d^b'];
const ISCSI = 'kubernetes.io/iscsi/x';

test.each([
  ['a wanted volume is added', [], [], [{ name: A, needsAttachment: true }], false, [A]],
  ['one that needs no attachment is not', [], [], [{ name: A, needsAttachment: false }], false],
  ['one found on disk stays', [A, B], [], [{ name: A }], false, [A]],
  ['one found on disk is added if attached', [], [B], [{ name: A }, { name: B }], false, [B]],
  ['a changed CSIDriver frees none', [A], [], [{ name: A, needsAttachment: false }], false],
  ['an unreadable record frees none', [B], [], [{ name: A, needsAttachment: true }], true, [A, B]],
  ["a kubelet's in-tree volume stays", [ISCSI, A], [A], [], false, [ISCSI]],
])('volumesInUse: %s', (_, volumesInUse, attached, volumes, incomplete, next = undefined) => {
  const status = { volumesInUse, volumesAttached: attached.map((name) => ({ name })) };
  expect(nextInUse({ status }, { volumes, incomplete })).toEqual(next);
});

test.each([
  [undefined, true, 'there is no VolumeAttachment csi-1'],
  [{ metadata: {}, status: { attached: true } }, false, 'not attached according to node status'],
  [{ metadata: {}, status: { attached: false } }, true, 'has not finished'],
  [{ metadata: {}, status: { attachError: { message: 'no such disk' } } }, false, 'no such disk'],
  [{ metadata: deleted, status: { attached: true } }, true, 'is being deleted'],
])('attachment %# is waited for', (attachment, listed, message) => {
  expect(attachmentOutcome('csi-1', attachment, listed)).toEqual({
    outcome: 'waiting',
    message: expect.stringContaining(message),
  });
});

test("a driver's limit is left out unless it is above 0, and fits 32 bits", () => {
  const limitOf = (maxVolumes) => entryOf('d', { topology: {}, maxVolumes }).allocatable?.count;
  expect([-1, 0, 2 ** 40].map(limitOf)).toEqual([undefined, undefined, 2 ** 31 - 1]);
});

test("a driver's ID joins the others', and replaces an annotation that is damaged", () => {
  const key = 'csi.volume.kubernetes.io/nodeid';
  const after = (held) =>
    driverMetadata({ metadata: { annotations: { [key]: held } } }, 'a', {
      nodeId: '1',
      topology: {},
    })?.annotations[key];
  expect(['{"b":"2"}', '[', '{"a":"1"}'].map(after)).toEqual([
    '{"a":"1","b":"2"}',
    '{"a":"1"}',
    undefined,
  ]);
});

test('a driver keeps its entry only while a socket may turn out to be its own', () => {
  const sockets = [
    { state: 'registering' },
    { state: 'registering', plugin: { name: 'd' } },
    { state: 'registering', plugin: { name: 'other' } },
    { state: 'failed' },
  ];
  expect(sockets.map((each) => mayBeRegistering([each], 'd'))).toEqual([true, true, false, false]);
});
