import { podFromManifest, readScheduledPod } from '@caulk/pod-spec';
import { describe, expect, test } from 'vitest';
import { refusalOf } from '../src/pods/fit.js';
import { nextWrite } from '../src/pods/plan.js';
import { statusPatch } from '../src/pods/status-patch.js';
import { referencesOf } from '../src/objects/references.js';
import { serviceVariablesFor } from '@caulk/pod-spec';

const NODE = { name: 'node', uid: 'node-uid' };
const DELETING = { deletionTimestamp: '2030-01-01T00:00:00Z' };
const RUNNING = {
  phase: 'Running',
  containerStatuses: [{ name: 'main', containerID: 'containerd://1', state: { running: {} } }],
};
const ENDED = {
  phase: 'Succeeded',
  containerStatuses: [{ name: 'main', containerID: 'containerd://1', state: { terminated: {} } }],
};

const manifest = (metadata = {}, image = 'busybox:1') => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'web', ...metadata },
  spec: { containers: [{ name: 'main', image }] },
});
const withStatus = (pod, status, metadata = {}) => ({
  ...pod,
  metadata: { ...pod.metadata, ...metadata },
  status,
});
const view = (pod, more = {}) => ({ run: 1, origin: '', pod, ...more });
const kindOf = (held, ...views) => nextWrite(held, views, NODE)?.kind;

describe('a mirror', () => {
  const pod = withStatus(podFromManifest(manifest()), RUNNING);
  const mirrorOf = (of) =>
    withStatus(nextWrite(undefined, [view(of)], NODE).mirror, RUNNING, { uid: 'm' });
  const mirror = mirrorOf(pod);
  const stopping = withStatus(pod, RUNNING, DELETING);
  const successor = withStatus(podFromManifest(manifest({}, 'busybox:2')), { phase: 'Pending' });

  test('is made once there is a Node, but not for a pod that is stopping', () => {
    expect(mirror.metadata.annotations['kubernetes.io/config.mirror']).toBe(pod.metadata.uid);
    expect(nextWrite(undefined, [view(pod)], undefined)).toBeUndefined();
    expect(kindOf(undefined, view(stopping))).toBeUndefined();
  });

  test('stays while its pod stops, whatever waits behind it, and goes with the pod', () => {
    expect(kindOf(mirror, view(pod))).toBeUndefined();
    expect(kindOf(mirror, view(stopping), view(successor))).toBeUndefined();
    expect(kindOf(withStatus(mirror, RUNNING, DELETING), view(stopping))).toBeUndefined();
    expect(kindOf(mirror, view(successor))).toBe('delete');
    expect(kindOf(mirror)).toBe('delete');
  });

  test('is replaced when it is being deleted, has ended, or has an earlier Node', () => {
    expect(kindOf(withStatus(mirror, RUNNING, DELETING), view(pod))).toBe('delete');
    expect(kindOf(withStatus(mirror, ENDED), view(pod))).toBe('delete');
    expect(nextWrite(mirror, [view(pod)], { ...NODE, uid: 'new' }).kind).toBe('delete');
  });

  test('is replaced after an edit of a manifest that sets its own UID', () => {
    const [first, second] = ['a:1', 'a:2'].map((image) =>
      podFromManifest(manifest({ uid: 'same' }, image)),
    );
    expect(kindOf(mirrorOf(first), view(second))).toBe('delete');
  });

  describe('that a kubelet made', () => {
    const [container] = RUNNING.containerStatuses;
    const statusWith = (more) => ({ ...RUNNING, containerStatuses: [{ ...container, ...more }] });
    const annotations = { 'kubernetes.io/config.mirror': 'theirs' };
    const theirs = withStatus(mirror, statusWith({ ready: true }), { annotations });
    const adopted = (status, more = {}) =>
      view(
        withStatus(pod, status, { uid: 'theirs', annotations: { 'io.caulk.adopted': 'r' } }),
        more,
      );

    test('stays for an adopted pod, and until it is known whether the pod will be', () => {
      expect(kindOf(theirs, adopted(theirs.status))).toBeUndefined();
      expect(kindOf(theirs, view(stopping), adopted(theirs.status))).toBeUndefined();
      const waiting = { reason: 'RuntimeNotReady', message: '' };
      expect(kindOf(theirs, view(pod, { run: undefined, waiting }))).toBeUndefined();
      expect(kindOf(theirs, view(pod))).toBe('delete');
    });

    test('stays ready only while all that is missing is a first probe', () => {
      const unprobed = { unprobed: true };
      expect(kindOf(theirs, adopted({ phase: 'Pending' }, unprobed))).toBeUndefined();
      expect(kindOf(theirs, adopted(statusWith({ ready: false }), unprobed))).toBeUndefined();
      expect(kindOf(theirs, adopted(statusWith({ ready: false })))).toBe('patch-status');
      for (const change of [{ state: { terminated: {} } }, { containerID: 'containerd://2' }]) {
        expect(kindOf(theirs, adopted(statusWith(change), unprobed))).toBe('patch-status');
      }
    });
  });
});

describe('a scheduled pod', () => {
  const given = manifest({ uid: 'u', namespace: 'default' });
  const local = (status, more?) => view(withStatus(readScheduledPod(given).pod, status), more);

  test('is deleted only after it has ended, been released and had its last status', () => {
    const deleting = (status, more = {}) => withStatus(given, status, { ...DELETING, ...more });
    expect(kindOf(deleting(RUNNING))).toBeUndefined();
    expect(kindOf(deleting(RUNNING), local(RUNNING))).toBeUndefined();
    expect(kindOf(deleting(RUNNING), local(ENDED))).toBe('patch-status');
    expect(kindOf(deleting(ENDED), local(ENDED, { stopping: {} }))).toBeUndefined();
    expect(kindOf(deleting(ENDED), local(ENDED))).toBe('delete');
    const held = { deletionGracePeriodSeconds: 0, finalizers: ['example.com/hold'] };
    expect(kindOf(deleting(ENDED, held), local(ENDED))).toBeUndefined();
  });

  test('keeps the status of an earlier agent until its containers have been found', () => {
    const held = withStatus(given, RUNNING);
    expect(kindOf(held, local({ phase: 'Pending' }))).toBeUndefined();
    expect(kindOf(held, local({ phase: 'Pending' }, { waiting: {} }))).toBe('patch-status');
  });

  test("keeps its start time, a condition's time and a terminal phase, and clears what is gone", () => {
    const ready = (status, lastTransitionTime, reason?) => [
      { type: 'Ready', status, lastTransitionTime, reason },
    ];
    const held = { phase: 'Failed', startTime: 'first', conditions: ready('False', 'then', 'Why') };
    const own = { phase: 'Running', startTime: 'second', conditions: ready('False', 'now') };
    expect(statusPatch(withStatus(given, held), withStatus(given, own))).toMatchObject({
      phase: 'Failed',
      startTime: 'first',
      conditions: [{ lastTransitionTime: 'then', reason: null }],
    });
  });

  test('is told what Caulk cannot do, by field', () => {
    const volumes = [
      { name: 'a', secret: { secretName: 's' } },
      { name: 'b', rbd: { image: 'i' } },
    ];
    const { pod, unsupported } = readScheduledPod({ ...given, spec: { ...given.spec, volumes } });
    expect(unsupported).toEqual([expect.stringMatching(/^spec.volumes\[1\].rbd is not/)]);
    expect(referencesOf(pod)).toEqual([{ kind: 'Secret', namespace: 'default', name: 's' }]);
  });
});

describe("the Node's labels and taints", () => {
  const node = (taints = []) => ({
    metadata: { name: 'node', labels: { rack: '7' } },
    spec: { taints },
  });
  const requiring = (term) => ({
    metadata: {},
    spec: {
      affinity: {
        nodeAffinity: {
          requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [term] },
        },
      },
    },
  });

  test.each([
    ['rack', 'In', ['7'], true],
    ['rack', 'NotIn', ['7'], false],
    ['room', 'NotIn', ['7'], true],
    ['constructor', 'Exists', [], false],
    ['room', 'DoesNotExist', [], true],
    ['rack', 'Gt', ['6'], true],
    ['rack', 'Lt', ['7'], false],
    ['room', 'Lt', ['7'], false],
  ])('%s %s %j is %s', (key, operator, values, fits) => {
    const refusal = refusalOf(requiring({ matchExpressions: [{ key, operator, values }] }), node());
    expect(refusal?.reason).toBe(fits ? undefined : 'NodeAffinity');
  });

  test.for([
    ['Gt', '900', '950', true],
    ['Gt', '950', '950', false],
    ['Lt', '1000', '950', true],
    ['Lt', '900', '950', false],
    ['Gt', '1', 'high', false],
  ])('a toleration of %s %s meets the taint %s: %s', ([operator, value, taint, tolerated]) => {
    const pod = { metadata: {}, spec: { tolerations: [{ key: 'k', operator, value }] } };
    const refusal = refusalOf(pod, node([{ key: 'k', value: taint, effect: 'NoExecute' }]));
    expect(refusal?.reason).toBe(tolerated ? undefined : 'TaintToleration');
  });

  test('an empty term selects nothing, and only NoExecute bars a pod', () => {
    expect(refusalOf(requiring({}), node()).reason).toBe('NodeAffinity');
    const tainted = (effect) => node([{ key: 'k', value: 'v', effect }]);
    expect(refusalOf({ metadata: {}, spec: {} }, tainted('NoSchedule'))).toBeUndefined();
    expect(refusalOf({ metadata: {}, spec: {} }, tainted('NoExecute')).reason).toBe(
      'TaintToleration',
    );
    expect(
      refusalOf(
        { metadata: {}, spec: { tolerations: [{ key: 'k', value: 'v' }] } },
        tainted('NoExecute'),
      ),
    ).toBeUndefined();
  });
});

test("service variables come from the pod's namespace, and always from the API server's Service", () => {
  const services = [
    { namespace: 'default', name: 'kubernetes', ip: '10.0.0.1', ports: [{ port: 443 }] },
    {
      namespace: 'a',
      name: 'my-dns',
      ip: 'fd00::1',
      ports: [{ name: 'in-1', port: 53, protocol: 'UDP' }],
    },
    { namespace: 'b', name: 'other', ip: '10.0.0.3', ports: [] },
  ];
  const lines = (enableServiceLinks) =>
    serviceVariablesFor(services, { namespace: 'a', enableServiceLinks }).map(
      ({ name, value }) => `${name}=${value}`,
    );
  expect(lines(false)).toContain('KUBERNETES_SERVICE_HOST=10.0.0.1');
  expect(lines(true).filter((line) => !lines(false).includes(line))).toEqual([
    'MY_DNS_PORT=udp://[fd00::1]:53',
    'MY_DNS_PORT_53_UDP=udp://[fd00::1]:53',
    'MY_DNS_PORT_53_UDP_ADDR=fd00::1',
    'MY_DNS_PORT_53_UDP_PORT=53',
    'MY_DNS_PORT_53_UDP_PROTO=udp',
    'MY_DNS_SERVICE_HOST=fd00::1',
    'MY_DNS_SERVICE_PORT=53',
    'MY_DNS_SERVICE_PORT_IN_1=53',
  ]);
});

test('a field of a later Kubernetes is named, and the pod runs without it', () => {
  const given = manifest({ namespace: 'default', uid: 'u' });
  const containers = [{ ...given.spec.containers[0], securityContext: { cgroupOptions: {} } }];
  expect(
    readScheduledPod({ ...given, spec: { containers, workloadRef: { name: 'w' } } }),
  ).toMatchObject({
    unsupported: [],
    ignored: [
      expect.stringMatching(/^spec.containers\[0].securityContext.cgroupOptions has no effect/),
      expect.stringMatching(/^spec.workloadRef has no effect/),
    ],
  });
});

test('device health is written only for a server that keeps it', () => {
  const withHealth = (health) => {
    const allocatedResourcesStatus = health && [
      { name: 'claim:gpu', resources: [{ resourceID: 'a.io/gpu=0', health }] },
    ];
    const containerStatuses = [{ name: 'main', ready: true, allocatedResourcesStatus }];
    return { metadata: {}, spec: { containers: [] }, status: { containerStatuses } };
  };
  const [none, good, bad] = [undefined, 'Healthy', 'Unhealthy'].map(withHealth);
  expect(statusPatch(none, good, true)).toMatchObject(good.status);
  expect(statusPatch(good, bad, true)).toMatchObject(bad.status);
  expect(statusPatch(good, good, true)).toBeUndefined();
  expect(statusPatch(none, good, false)).toBeUndefined();
});
