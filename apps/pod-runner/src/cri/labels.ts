import { LABEL, ownLabels } from '@caulk/cri';
import type { Container, Pod } from '@caulk/pod-spec';
import { fnv1a } from '@caulk/state-file';

export const DEFAULT_MESSAGE_PATH = '/dev/termination-log';

export const ANNOTATION = {
  hash: 'io.kubernetes.container.hash',
  restartCount: 'io.kubernetes.container.restartCount',
  messagePath: 'io.kubernetes.container.terminationMessagePath',
  messagePolicy: 'io.kubernetes.container.terminationMessagePolicy',
  ports: 'io.kubernetes.container.ports',
  preStop: 'io.kubernetes.container.preStopHandler',
  gracePeriod: 'io.kubernetes.pod.terminationGracePeriod',
} as const;

/** A pod, in one of its runs on this node. */
export interface NumberedPod {
  readonly pod: Pod;
  readonly run: number;
}

export function identityLabels(agentId: string, { pod, run }: NumberedPod): Record<string, string> {
  return {
    [LABEL.podName]: pod.metadata.name,
    [LABEL.podNamespace]: pod.metadata.namespace,
    [LABEL.podUid]: pod.metadata.uid,
    ...ownLabels(agentId, run),
  };
}

/** The kubelet's hash: FNV-1a of the name and image in JSON, as Go prints those bytes. */
export function containerHash({ image = '', name }: Container): string {
  const printed = `([]uint8)[${Buffer.from(JSON.stringify({ image, name })).join(' ')}]`;
  return fnv1a(printed).toString(16);
}

/** Enough to stop the container properly when its manifest is gone. */
export function containerAnnotations(
  { spec }: Pod,
  container: Container,
  restartCount: number,
): Record<string, string> {
  const { ports = [], lifecycle } = container;
  return {
    [ANNOTATION.hash]: containerHash(container),
    [ANNOTATION.restartCount]: String(restartCount),
    [ANNOTATION.messagePath]: container.terminationMessagePath ?? DEFAULT_MESSAGE_PATH,
    [ANNOTATION.messagePolicy]: container.terminationMessagePolicy ?? 'File',
    ...(spec.terminationGracePeriodSeconds !== undefined && {
      [ANNOTATION.gracePeriod]: String(spec.terminationGracePeriodSeconds),
    }),
    ...(lifecycle?.preStop && { [ANNOTATION.preStop]: JSON.stringify(lifecycle.preStop) }),
    ...(ports.length > 0 && { [ANNOTATION.ports]: JSON.stringify(ports) }),
  };
}
