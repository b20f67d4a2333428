import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { BUSYBOX_IMAGE } from '@caulk/tools/lab';

/** A static pod that runs `script`, with the directory `out` at /out, and then idles. */
export function podWith(name, limits, out, script = `echo "$DEVICES" > /out/${name}`, spec = {}) {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: {
      hostNetwork: true,
      terminationGracePeriodSeconds: 1,
      volumes: [{ name: 'out', hostPath: { path: out } }],
      containers: [container('main', limits, `${script}; trap exit TERM; sleep 3600 & wait`)],
      ...spec,
    },
  };
}

export function container(name, limits, script) {
  return {
    name,
    image: BUSYBOX_IMAGE,
    command: ['sh', '-c', script],
    resources: { limits },
    volumeMounts: [{ name: 'out', mountPath: '/out' }],
  };
}

export const written = (out, name) =>
  existsSync(join(out, name)) ? readFileSync(join(out, name), 'utf8').trim() : undefined;
