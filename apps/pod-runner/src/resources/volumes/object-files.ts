import { trustBundleName } from '@caulk/contracts';
import { allContainers, type Pod, type Projection, type Volume } from '@caulk/pod-spec';
import { entriesOf, MissingError, missingKey, missingObject } from '../../pod/object-content.js';
import type { Certificate, Kind, Reader, TokenWish } from '../../pod/objects.js';
import type { ProjectedFile } from './projection.js';

const PRIVATE_MODE = 0o600;

export async function objectFiles(
  reader: Reader,
  kind: Kind,
  { name = '', items = [], optional = false }: NonNullable<Volume['configMap']>,
  defaultMode: number,
): Promise<ProjectedFile[]> {
  const object = await reader.object(kind, name);
  if (!object) {
    if (optional) return [];
    throw missingObject(kind, name);
  }
  const entries = entriesOf(object);
  if (items.length === 0) {
    return [...entries].map(([path, content]) => ({ path, content, mode: defaultMode }));
  }
  return items.flatMap(({ key, path, mode = defaultMode }) => {
    const content = entries.get(key);
    if (!content && !optional) throw missingKey(kind, name, key);
    return content ? { path, content, mode } : [];
  });
}

/** The user that every container is set to run as, if they agree on one. */
function onlyUserOf(pod: Pod): number | undefined {
  const [user, ...others] = allContainers(pod).map(
    ({ container }) => container.securityContext?.runAsUser ?? pod.spec.securityContext?.runAsUser,
  );
  return others.every((other) => other === user) ? user : undefined;
}

/** As with the kubelet, a credential is private wherever the pod says who will read it. */
function credentialAccess(pod: Pod, defaultMode: number): Pick<ProjectedFile, 'mode' | 'owner'> {
  const owner = onlyUserOf(pod);
  const isPrivate = owner !== undefined || pod.spec.securityContext?.fsGroup !== undefined;
  return { mode: isPrivate ? PRIVATE_MODE : defaultMode, owner };
}

export async function tokenFile(
  reader: Reader,
  pod: Pod,
  source: TokenWish & { path: string },
  defaultMode: number,
): Promise<ProjectedFile> {
  return {
    path: source.path,
    content: await reader.token(source),
    ...credentialAccess(pod, defaultMode),
  };
}

export async function trustBundleFile(
  reader: Reader,
  pod: Pod,
  source: NonNullable<Projection['clusterTrustBundle']>,
  defaultMode: number,
): Promise<ProjectedFile> {
  const { name, signerName = '', optional, path } = source;
  const anchors = await reader.object('ClusterTrustBundle', trustBundleName(source));
  if (!anchors && !optional) {
    throw name
      ? missingObject('ClusterTrustBundle', name)
      : new MissingError(
          `no ClusterTrustBundle of the signer ${signerName} matches the labelSelector: create one, or mark it optional`,
        );
  }
  return { path, content: anchors?.text.pem ?? '', ...credentialAccess(pod, defaultMode) };
}

export function certificateFiles(
  { key, chain }: Certificate,
  pod: Pod,
  source: NonNullable<Projection['podCertificate']>,
  defaultMode: number,
): ProjectedFile[] {
  const contents = [
    [source.credentialBundlePath, key + chain],
    [source.keyPath, key],
    [source.certificateChainPath, chain],
  ] as const;
  return contents.flatMap(([path, content]) =>
    path ? { path, content, ...credentialAccess(pod, defaultMode) } : [],
  );
}
