import { podFromManifest } from '@caulk/pod-spec';
import { newRecord } from '../../src/run/record.js';

export const box = (name, more = {}) => ({ name, image: 'busybox:1', ...more });
export const sidecar = (name, more = {}) => box(name, { restartPolicy: 'Always', ...more });

export function wanted(name, spec = {}) {
  const manifest = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: { containers: [box('app')], ...spec },
  };
  return { pod: podFromManifest(manifest, 'node'), source: 'file', origin: name, revision: '1' };
}

export function scheduledPod(name, spec = {}) {
  const { pod } = wanted(name, spec);
  const annotations = { 'kubernetes.io/config.source': 'api' };
  return { ...pod, metadata: { ...pod.metadata, name, annotations } };
}

export const running = (more = {}) => ({
  ...{
    id: 'c',
    runtime: 'containerd',
    sandboxId: 's',
    attempt: 0,
    state: 'running',
    startedAt: 1_000,
  },
  ...{
    finishedAt: 0,
    exitCode: 0,
    reason: '',
    message: '',
    image: 'busybox:1',
    imageRef: 'sha256:1',
  },
  ...more,
});

export const exited = (exitCode, more = {}) =>
  running({ state: 'exited', finishedAt: 2_000, exitCode, ...more });

/** A record whose slots are patched by name. */
export function recordOf(spec, slots = {}, more = {}) {
  const record = newRecord(1, wanted('pod', spec), 0);
  return {
    ...record,
    slots: record.slots.map((slot) => ({ ...slot, ...slots[slot.name] })),
    ...more,
  };
}
