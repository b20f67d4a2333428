import type { Projection, Volume } from '@caulk/pod-spec';
import { fieldValue, resourceValue } from '../../cri/downward.js';
import { certificateFiles, objectFiles, tokenFile, trustBundleFile } from './object-files.js';
import type { VolumeContext } from './places.js';
import type { ProjectedFile } from './projection.js';

const DEFAULT_FILE_MODE = 0o644;

type Inputs = Pick<VolumeContext, 'node' | 'pod' | 'reader'>;

/** Each of the other kinds is a projected volume with one source. */
function sourcesOf({ projected, configMap, secret, downwardAPI }: Volume): Projection[] {
  if (configMap) return [{ configMap }];
  if (secret) return [{ secret: { ...secret, name: secret.secretName ?? '' } }];
  return downwardAPI ? [{ downwardAPI }] : (projected?.sources ?? []);
}

async function filesFrom(
  { node, pod, reader }: Inputs,
  {
    configMap,
    secret,
    serviceAccountToken,
    downwardAPI,
    clusterTrustBundle,
    podCertificate,
    ...others
  }: Projection,
  defaultMode: number,
  place: [volume: string, source: number],
): Promise<ProjectedFile[]> {
  const [unsupported] = Object.keys(others);
  if (unsupported) throw new Error(`a projected ${unsupported} is not supported`);
  if (configMap) return objectFiles(reader, 'ConfigMap', configMap, defaultMode);
  if (secret) return objectFiles(reader, 'Secret', secret, defaultMode);
  if (serviceAccountToken) return [await tokenFile(reader, pod, serviceAccountToken, defaultMode)];
  if (clusterTrustBundle)
    return [await trustBundleFile(reader, pod, clusterTrustBundle, defaultMode)];
  if (podCertificate)
    return certificateFiles(await reader.certificate(...place), pod, podCertificate, defaultMode);
  return (downwardAPI?.items ?? []).map(({ path, mode, fieldRef, resourceFieldRef }) => ({
    path,
    mode: mode ?? defaultMode,
    content: resourceFieldRef
      ? resourceValue(node, pod, resourceFieldRef)
      : fieldValue(node, pod, [], fieldRef?.fieldPath ?? ''),
  }));
}

/** What a ConfigMap, Secret, downward API or projected volume should hold now. */
export async function filesOf(context: Inputs, volume: Volume): Promise<ProjectedFile[]> {
  const { projected, configMap, secret, downwardAPI } = volume;
  const { defaultMode = DEFAULT_FILE_MODE } = projected ?? configMap ?? secret ?? downwardAPI ?? {};
  const files: ProjectedFile[][] = [];
  for (const [index, source] of sourcesOf(volume).entries())
    files.push(await filesFrom(context, source, defaultMode, [volume.name, index]));
  return files.flat();
}
