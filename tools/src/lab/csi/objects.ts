import { type ApiObject, hasCode, listAndWatch } from '@caulk/kube-api';
import { retry, type Scope } from '@caulk/scope';
import type { ControlPlane } from '../cluster/control-plane.js';

const BIND_TIMEOUT_MS = 90_000;
const ATTACHMENTS = '/apis/storage.k8s.io/v1/volumeattachments';

export const CSI_DRIVERS = '/apis/storage.k8s.io/v1/csidrivers';
export const PERSISTENT_VOLUMES = '/api/v1/persistentvolumes';
export const VOLUME_CLAIMS = '/api/v1/namespaces/default/persistentvolumeclaims';

export interface VolumeSpec {
  accessModes?: string[];
  volumeMode?: 'Filesystem' | 'Block';
  /** The source, such as `csi` or `local`, and any other field of a PersistentVolume's spec. */
  [field: string]: unknown;
}

/** The claim `name`, bound to the PersistentVolume `pv-NAME`. The plane needs `volumes: true`. */
export async function addBoundClaim(
  owner: Scope,
  { api }: ControlPlane,
  name: string,
  spec: VolumeSpec,
  annotations: Record<string, string> = {},
): Promise<void> {
  await using scope = owner.child('bind a claim', name);
  const { accessModes = ['ReadWriteOnce'], volumeMode = 'Filesystem' } = spec;
  const common = { accessModes, volumeMode, storageClassName: '' };
  const size = { storage: '1Gi' };
  const { metadata } = await api.create<ApiObject>(scope, VOLUME_CLAIMS, {
    metadata: { name },
    spec: { ...common, volumeName: `pv-${name}`, resources: { requests: size } },
  });
  // A local volume must say where it is.
  const anyNode = { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'Exists' }] };
  await api.create(scope, PERSISTENT_VOLUMES, {
    metadata: { name: `pv-${name}`, annotations },
    spec: {
      ...common,
      capacity: size,
      claimRef: { namespace: 'default', name, uid: metadata.uid },
      ...('local' in spec && { nodeAffinity: { required: { nodeSelectorTerms: [anyNode] } } }),
      ...spec,
    },
  });
  let tries = 0;
  const bound = retry(scope, { firstDelayMs: 100, maxDelayMs: 3_000 }, async (attempt) => {
    const claim = await api.get<{ status: { phase: string } }>(attempt, `${VOLUME_CLAIMS}/${name}`);
    if (claim.status.phase === 'Bound') return;
    // A binder that saw the claim before its volume would wait for its next round, 15 s later.
    const nudge = { metadata: { annotations: { 'lab/tries': `${++tries}` } } };
    await api.patch(attempt, `${VOLUME_CLAIMS}/${name}`, nudge);
    throw new Error(`it is ${claim.status.phase}`);
  });
  await scope.wait(bound, BIND_TIMEOUT_MS, `the binding of ${name}`);
}

interface Attachment extends ApiObject {
  spec: { source: { persistentVolumeName: string } };
  status: { attached: boolean };
}

/**
 * Plays the drivers' attacher: it grants what the real attach controller asks for, with the publish
 * context `{ attached: PV_NAME }`. `before` may hold an attachment back.
 */
export function playAttacher(
  scope: Scope,
  { api }: ControlPlane,
  before: (volumeName: string) => unknown = () => undefined,
): void {
  const attach = ({ metadata: { name }, spec, status }: Attachment): void => {
    if (status.attached) return;
    const attached = spec.source.persistentVolumeName;
    scope.task('attach', attached, async (task) => {
      await before(attached);
      const patch = { status: { attached: true, attachmentMetadata: { attached } } };
      await api.patch(task, `${ATTACHMENTS}/${name}/status`, patch).catch((error: unknown) => {
        if (!hasCode(error, 404)) throw error;
      });
    });
  };
  listAndWatch<Attachment>(scope, api, {
    path: ATTACHMENTS,
    fieldSelector: '',
    onList: (items) => items.forEach(attach),
    onChange: (item, deleted) => (deleted ? undefined : attach(item)),
  });
}
