import { allContainers, type Pod, type Volume } from '@caulk/pod-spec';
import { entriesOf, missingKey, missingObject } from '../../pod/object-content.js';
import type { Kind, Reader, TokenWish } from '../../pod/objects.js';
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

/** As with the kubelet, a token is private wherever the pod says who will read it. */
export async function tokenFile(
  reader: Reader,
  pod: Pod,
  source: TokenWish & { path: string },
  defaultMode: number,
): Promise<ProjectedFile> {
  const owner = onlyUserOf(pod);
  const isPrivate = owner !== undefined || pod.spec.securityContext?.fsGroup !== undefined;
  const content = await reader.token(source);
  return { path: source.path, content, mode: isPrivate ? PRIVATE_MODE : defaultMode, owner };
}
