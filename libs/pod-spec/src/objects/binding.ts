import { quote } from '../findings.js';
import { milliValue } from '../quantity.js';
import { selects } from '../selectors.js';
import { keyOfObject } from './facts.js';
import type { Claim, PersistentVolume } from './types.js';

export type Binding =
  | { is: 'volume'; volume: PersistentVolume }
  /** `passedOver` would have been taken, had it been there before the directory. */
  | { is: 'directory'; passedOver?: PersistentVolume | undefined }
  | { is: 'pending'; why: string };

/**
 * Where a claim's data is. Only its `volumeName` moves a claim away from where it has been.
 * `bound` has the volume that each claim has used, by `keyOfObject`.
 */
export function bindingOf(
  claim: Claim,
  volumes: readonly PersistentVolume[],
  bound: ReadonlyMap<string, string>,
  hasDirectory: boolean,
): Binding {
  const { spec } = claim;
  const name = spec.volumeName ?? bound.get(keyOfObject(claim));
  if (name !== undefined) {
    const volume = volumes.find(({ metadata }) => metadata.name === name);
    if (volume) return { is: 'volume', volume };
    return { is: 'pending', why: `no file has its PersistentVolume ${quote(name)}: add it` };
  }
  const taken = new Set(bound.values());
  const sizeOf = (volume: PersistentVolume): number =>
    Number(milliValue(volume.spec.capacity.storage));
  const [volume] = volumes
    .filter((each) => !taken.has(each.metadata.name) && suits(each, claim))
    .sort((a, b) => Number(!a.spec.claimRef) - Number(!b.spec.claimRef) || sizeOf(a) - sizeOf(b));
  if (hasDirectory) return { is: 'directory', passedOver: volume };
  if (volume) return { is: 'volume', volume };
  const field =
    spec.volumeMode === 'Block'
      ? 'volumeMode'
      : spec.selector
        ? 'selector'
        : spec.storageClassName === '' && 'storageClassName';
  if (!field) return { is: 'directory' };
  return {
    is: 'pending',
    why: `its ${field} asks for a PersistentVolume, and none that is free fits: add one, or remove the field`,
  };
}

function suits(
  { metadata, spec }: PersistentVolume,
  { metadata: { name, namespace }, spec: wanted }: Claim,
): boolean {
  if (spec.claimRef) return spec.claimRef.name === name && spec.claimRef.namespace === namespace;
  return (
    (spec.storageClassName ?? '') === (wanted.storageClassName ?? '') &&
    spec.volumeMode === wanted.volumeMode &&
    wanted.accessModes.every((mode) => spec.accessModes.includes(mode)) &&
    milliValue(spec.capacity.storage) >= milliValue(wanted.resources.requests.storage) &&
    selects(wanted.selector ?? {}, metadata.labels)
  );
}
