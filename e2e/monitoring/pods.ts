import { BUSYBOX_IMAGE, NODE_NAME } from '@caulk/tools/lab';

export const HELD_BYTES = 16 * 1024 * 1024;
export const CPU_LIMIT = 0.05;

function pod(name: string, script: string, container: object, spec: object = {}): object {
  const main = { name: 'main', image: BUSYBOX_IMAGE, command: ['sh', '-c', script], ...container };
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: { terminationGracePeriodSeconds: 1, nodeName: NODE_NAME, containers: [main], ...spec },
  };
}

const probe = (command: string): object => ({
  exec: { command: [command] },
  periodSeconds: 1,
  timeoutSeconds: 30,
});
const limits = { cpu: `${CPU_LIMIT}`, memory: '64Mi' };

/** One pod of each QoS class, each with a figure that is known beforehand. */
export const PODS = {
  busy: pod('busy', 'while :; do :; done', { resources: { limits } }),
  holder: pod('holder', `head -c ${HELD_BYTES} /dev/zero > /dev/shm/held; exec sleep 9999`, {
    resources: { requests: { cpu: '100m' }, limits: { memory: '128Mi' } },
  }),
  probed: pod(
    'probed',
    'exec sleep 9999',
    { livenessProbe: probe('true'), readinessProbe: probe('false') },
    { hostNetwork: true },
  ),
};
