import type { Pod, Volume } from '@caulk/pod-spec';
import { objectFiles, tokenFile } from './object-files.js';
import type { Reader } from '../../pod/objects.js';
import type { NodeFacts } from '../../pod/node-facts.js';
import { fieldValue, resourceValue } from '../../cri/downward.js';
import type { ProjectedFile } from './projection.js';

const DEFAULT_FILE_MODE = 0o644;

type Source = NonNullable<NonNullable<Volume['projected']>['sources']>[number];

export interface FileContext {
  node: NodeFacts;
  pod: Pod;
  reader: Reader;
}

/** Each of the other kinds is a projected volume with one source. */
function sourcesOf({ projected, configMap, secret, downwardAPI }: Volume): Source[] {
  if (configMap) return [{ configMap }];
  if (secret) return [{ secret: { ...secret, name: secret.secretName ?? '' } }];
  return downwardAPI ? [{ downwardAPI }] : (projected?.sources ?? []);
}

async function filesFrom(
  { node, pod, reader }: FileContext,
  { configMap, secret, serviceAccountToken, downwardAPI, ...others }: Source,
  defaultMode: number,
): Promise<ProjectedFile[]> {
  const [unsupported] = Object.keys(others);
  if (unsupported) throw new Error(`a projected ${unsupported} is not supported`);
  if (configMap) return objectFiles(reader, 'ConfigMap', configMap, defaultMode);
  if (secret) return objectFiles(reader, 'Secret', secret, defaultMode);
  if (serviceAccountToken) return [await tokenFile(reader, pod, serviceAccountToken, defaultMode)];
  return (downwardAPI?.items ?? []).map(({ path, mode, fieldRef, resourceFieldRef }) => ({
    path,
    mode: mode ?? defaultMode,
    content: resourceFieldRef
      ? resourceValue(node, pod, resourceFieldRef)
      : fieldValue(node, pod, [], fieldRef?.fieldPath ?? ''),
  }));
}

/** What a ConfigMap, Secret, downward API or projected volume should hold now. */
export async function filesOf(context: FileContext, volume: Volume): Promise<ProjectedFile[]> {
  const { projected, configMap, secret, downwardAPI } = volume;
  const { defaultMode = DEFAULT_FILE_MODE } = projected ?? configMap ?? secret ?? downwardAPI ?? {};
  const files: ProjectedFile[][] = [];
  for (const source of sourcesOf(volume)) files.push(await filesFrom(context, source, defaultMode));
  return files.flat();
}
