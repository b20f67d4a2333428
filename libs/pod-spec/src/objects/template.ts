import { isRecord } from '../fields/shape.js';
import { error, type FieldPath, type Finding, quote, under, warning } from '../findings.js';
import { readDraft } from '../read-pod.js';
import { ownAnnotations } from '../static-pod.js';
import type { PodTemplate } from './types.js';

/**
 * Reads `owner.template` as a pod, and puts it back with its defaults. `claims` are the volumes
 * that each pod will get besides. `path` leads to `owner`.
 */
export function readTemplate(
  owner: { template: PodTemplate },
  path: FieldPath,
  claims: string[] = [],
): Finding[] {
  const at = [...path, 'template'];
  const given: unknown = owner.template;
  if (!isRecord(given)) return [error(at, 'must be a mapping, with metadata and spec')];
  const metadata = given.metadata ?? {};
  const { draft, findings } = readDraft(
    {
      ...given,
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: isRecord(metadata) ? { ...metadata, name: 'pod' } : metadata,
      spec: withClaims(given.spec, claims),
    },
    true,
    at,
  );
  if (draft) {
    const { labels } = draft.metadata;
    const { nodeName: _nodeName, ...spec } = draft.spec;
    owner.template = { metadata: { labels, annotations: ownAnnotations(draft) }, spec };
  }
  return under(at, findings);
}

/** After the others, which so keep their places in the file. */
function withClaims(spec: unknown, claims: string[]): unknown {
  const volumes: unknown = isRecord(spec) ? (spec.volumes ?? []) : undefined;
  if (!Array.isArray(volumes)) return spec;
  const added = claims.filter(
    (name) => !volumes.some((each) => isRecord(each) && each.name === name),
  );
  return {
    ...(spec as object),
    volumes: [...(volumes as unknown[]), ...added.map((name) => ({ name }))],
  };
}

/** Charts often come with a workload for each system. It is asked before the template is read. */
export function forOtherSystem(template: unknown, path: FieldPath): Finding | undefined {
  const { nodeSelector } = isRecord(template) && isRecord(template.spec) ? template.spec : {};
  const labels = isRecord(nodeSelector) ? nodeSelector : {};
  const system = labels['kubernetes.io/os'] ?? labels['beta.kubernetes.io/os'];
  if (typeof system !== 'string' || system === 'linux') return undefined;
  return warning(
    [...path, 'template', 'spec', 'nodeSelector'],
    `this workload is skipped, as it is for ${quote(system)} nodes`,
  );
}
