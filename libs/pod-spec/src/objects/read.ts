import { decode } from '../decode.js';
import type { Entry } from '../entries.js';
import { fillDefaults, isRecord } from '../fields/shape.js';
import { error, type Finding, isError, note, onePerField, quote, warning } from '../findings.js';
import type { Manifest } from '../manifest.js';
import { refusals } from '../support.js';
import { checkValues } from '../validation/values.js';
import { CONFIG_MAP, SECRET } from './config.js';
import { keyOfObject, uidOfObject } from './facts.js';
import { HOOK_ANNOTATION, isIdleHook } from './helm.js';
import { CRON_JOB, JOB } from './jobs.js';
import { type Kind, rootFieldOf } from './kind.js';
import { aboutOtherKind, MEANINGLESS } from './other-kinds.js';
import { DAEMON_SET, DEPLOYMENT, STATEFUL_SET } from './replicated.js';
import { SERVICE } from './service.js';
import { CLAIM, PERSISTENT_VOLUME } from './storage.js';
import type { ManifestObject } from './types.js';

/** kubectl's copy of the whole object, which for a Secret has the values. */
const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

const KINDS = new Map<string, Kind<ManifestObject>>([
  ['ConfigMap', CONFIG_MAP],
  ['Secret', SECRET],
  ['PersistentVolumeClaim', CLAIM],
  ['PersistentVolume', PERSISTENT_VOLUME],
  ['Service', SERVICE],
  ['Deployment', DEPLOYMENT],
  ['StatefulSet', STATEFUL_SET],
  ['DaemonSet', DAEMON_SET],
  ['Job', JOB],
  ['CronJob', CRON_JOB],
]);

/** Adds the entries that have a kind, and are no plain Pods. */
export function addObjects({ objects, diagnostics, places }: Manifest, entries: Entry[]): void {
  const taken = new Set<string>();
  const meaningless: Entry[] = [];
  for (const entry of entries) {
    const value = entry.value as Record<string, unknown> & { kind: string };
    const { object, findings } = readObject(value);
    if (!object && findings.length === 0) meaningless.push(entry);
    if (object && taken.has(keyOfObject(object)))
      findings.push(
        error(['metadata', 'name'], `is that of an earlier ${object.kind} in this file`),
      );
    for (const finding of findings) diagnostics.push(entry.place(finding));
    if (!object) continue;
    taken.add(keyOfObject(object));
    objects.push(object);
    places.set(object, entry.place);
  }
  const kinds = new Set(meaningless.map(({ value }) => (value as { kind: string }).kind));
  const skipped = note(
    [],
    `skipped, as they mean nothing without a cluster: ${[...kinds].join(', ')}`,
  );
  if (meaningless[0]) diagnostics.push(meaningless[0].place(skipped));
}

function readObject(value: Record<string, unknown> & { kind: string }): {
  object?: ManifestObject;
  findings: Finding[];
} {
  const name =
    isRecord(value.metadata) && typeof value.metadata.name === 'string' ? value.metadata.name : '';
  const kind = KINDS.get(value.kind);
  if (isIdleHook(value)) {
    const message = `${quote(name)} is skipped, as this hook of Helm's is no part of an install`;
    return { findings: [note(['metadata', 'annotations', HOOK_ANNOTATION], message)] };
  }
  if (kind) return readKnown(kind, value);
  if (
    value.kind === 'ServiceAccount' &&
    Array.isArray(value.imagePullSecrets) &&
    value.imagePullSecrets.length > 0
  )
    return {
      findings: [warning(['imagePullSecrets'], "no pod gets these: name them in the pod's spec")],
    };
  if (MEANINGLESS.has(value.kind)) return { findings: [] };
  return {
    findings: [aboutOtherKind(value.kind, value.apiVersion, name, ['Pod', ...KINDS.keys()])],
  };
}

function readKnown(
  kind: Kind<ManifestObject>,
  value: { kind: string },
): { object?: ManifestObject; findings: Finding[] } {
  const root = rootFieldOf(kind);
  const { decoded, findings } = decode(root, value, { isSecret: value.kind === 'Secret' });
  if (!decoded) return { findings };
  fillDefaults(root, decoded);
  const { status: _status, ...object } = decoded as ManifestObject & { status?: unknown };
  const skipped = kind.skip?.(object);
  if (skipped) return { findings: [skipped] };
  const all = onePerField([
    ...findings,
    ...checkValues(root, object),
    ...refusals(root, object),
    ...kind.finish(object),
  ]);
  if (all.some(isError)) return { findings: all };
  const {
    name,
    namespace,
    labels,
    annotations: { [LAST_APPLIED]: _copy, ...annotations } = {},
  } = object.metadata;
  return {
    object: {
      ...object,
      metadata: { name, namespace, uid: uidOfObject(object), labels, annotations },
    },
    findings: all,
  };
}
