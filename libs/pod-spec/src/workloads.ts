import { Document, visit } from 'yaml';
import { isRecord } from './fields/shape.js';
import type { FieldPath } from './findings.js';
import { resolvePlain } from './text/scalars.js';

const TEMPLATED_KINDS = new Set([
  'DaemonSet',
  'Deployment',
  'Job',
  'ReplicaSet',
  'ReplicationController',
  'StatefulSet',
]);

/** The Pod that a DaemonSet, Deployment or the like would make, under the workload's own name. */
export function equivalentPod(workload: Record<string, unknown>): object | undefined {
  const template = recordOf(workload.spec).template;
  if (!TEMPLATED_KINDS.has(workload.kind as string) || !isRecord(template)) return undefined;
  const { name, namespace } = recordOf(workload.metadata);
  const { labels, annotations } = recordOf(template.metadata);
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, namespace, labels, annotations },
    spec: template.spec,
  };
}

/** Where a field of the equivalent Pod stands in its workload. */
export function pathInWorkload(path: FieldPath): FieldPath {
  const isIdentity = path[0] === 'metadata' && (path[1] === 'name' || path[1] === 'namespace');
  return isIdentity ? path : ['spec', 'template', ...path];
}

/** YAML that reads back as the same value, here and in Kubernetes. */
export function toYaml(value: unknown): string {
  const document = new Document(value, { aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_key, node) {
      const isText = typeof node.value === 'string';
      if (isText && resolvePlain(node.value as string) !== node.value) node.type = 'QUOTE_DOUBLE';
    },
  });
  return document.toString({ lineWidth: 0 });
}

function recordOf(value: unknown): Record<string, unknown> {
  return isRecord(value) ? value : {};
}
