import { apiTime, CONFIG_ANNOTATION, digestOf, type Pod } from '@caulk/pod-spec';
import { type PodTemplate, templateDigest, type Workload } from '@caulk/pod-spec/objects';
import type { Config } from '@caulk/service';
import type { ObjectRecord } from '../state.js';
import { type Recipe, RESTARTED_AT } from './scene.js';

// FROZEN: names and UIDs follow from these, so a change would replace every pod at an upgrade.

const digests = new WeakMap<PodTemplate, string>();

/** Changes with the template, with each restart, and with `more`. */
export function revisionOf(
  template: PodTemplate,
  { restartedAt }: Pick<ObjectRecord, 'restartedAt'>,
  ...more: string[]
): string {
  const digest = digests.get(template) ?? templateDigest(template);
  digests.set(template, digest);
  return digestOf(digest, String(restartedAt ?? ''), ...more).slice(0, 10);
}

/** The same each time, so that a pod is found again though all records were lost. */
export function suffixOf(revision: string, number: number): string {
  return (36 ** 5 + ((Number.parseInt(revision, 16) + number * 7_654_321) % 36 ** 5))
    .toString(36)
    .slice(1);
}

export function makePod(
  { agentId, nodeName }: Pick<Config, 'agentId' | 'nodeName'>,
  { apiVersion, kind, metadata: of }: Workload,
  { restartedAt }: ObjectRecord,
  { name, revision, template, labels, owner = { kind, name: of.name, uid: of.uid } }: Recipe,
  now: number,
): Pod {
  const uid = digestOf('workload pod 1', agentId, of.uid, revision, name);
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name,
      namespace: of.namespace,
      uid,
      creationTimestamp: apiTime(now),
      ownerReferences: [{ apiVersion, ...owner, controller: true }],
      labels: { ...template.metadata.labels, ...labels },
      annotations: {
        ...template.metadata.annotations,
        ...(restartedAt !== undefined && { [RESTARTED_AT]: String(restartedAt) }),
        [CONFIG_ANNOTATION.source]: 'file',
        [CONFIG_ANNOTATION.hash]: uid,
        [CONFIG_ANNOTATION.seen]: new Date(now).toISOString(),
        [CONFIG_ANNOTATION.workload]: `${kind}/${of.name}`,
        [CONFIG_ANNOTATION.template]: revision,
      },
    },
    spec: { ...template.spec, nodeName },
  };
}
