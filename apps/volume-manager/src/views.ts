import { uniqueVolumeName, type volumesInUseSnapshot, type VolumeView } from '@caulk/contracts';
import type { Mounter } from './context.js';
import type { PodVolume } from './pod-volume.js';
import type { Stage } from './stagings.js';

type InUse = ReturnType<typeof volumesInUseSnapshot.state.parse>;

export function volumesInUse(mounters: Mounter[], stages: Stage[]): InUse {
  const needs = new Map<string, boolean | undefined>();
  for (const { csi } of stages) {
    if (csi) needs.set(uniqueVolumeName(csi.driver, csi.volumeHandle), undefined);
  }
  for (const { csi } of mounters) {
    if (!csi || csi.inline) continue;
    const name = uniqueVolumeName(csi.driver, csi.volumeHandle);
    needs.set(name, needs.get(name) || (csi.needsAttachment ?? needs.get(name)));
  }
  return {
    volumes: [...needs].map(([name, needsAttachment]) => ({ name, needsAttachment })),
    incomplete:
      mounters.some(({ isUnidentified }) => isUnidentified) ||
      stages.some(({ about, csi }) => about.kind === 'csi' && !csi),
  };
}

/** A volume that does not mount is its pod's problem, and pod-runner names that. */
export function problemsOf(volumes: PodVolume[], stagings: VolumeView[]): string[] {
  const ofPods = volumes.flatMap(({ state, failure, wish, mounter: { path } }) => {
    if (failure && state === 'unmounting') return `${path} cannot be unmounted: ${failure}`;
    return failure && wish?.running ? `${path} stays mounted as it is: ${failure}` : [];
  });
  const ofStagings = stagings.flatMap(({ path, message }) =>
    message ? `${path} cannot be unstaged: ${message}` : [],
  );
  return [...ofPods, ...ofStagings];
}
