import type { Runtime } from '@caulk/cri';
import type { Scope } from '@caulk/scope';
import { askWhyNoImageVolumes } from '../runtime/features.js';
import { WaitingError } from '../pod/waiting.js';
import type { ImageRequest, Puller } from './puller.js';

/** Makes the images of a container's image volumes present. Gives each one's ID, by the volume's name. */
export async function ensureImageVolumes(
  { images, runtime }: { images: Puller; runtime: Runtime },
  runScope: Scope,
  attempt: Scope,
  request: Omit<ImageRequest, 'lastRef'>,
): Promise<Map<string, string>> {
  const { pod, container } = request;
  const refs = new Map<string, string>();
  for (const { name, subPath, subPathExpr } of container.volumeMounts ?? []) {
    const { image } = pod.spec.volumes?.find((volume) => volume.name === name) ?? {};
    if (!image) continue;
    const why = await askWhyNoImageVolumes(attempt, runtime, !!(subPath || subPathExpr));
    if (why) throw new WaitingError('CreateContainerConfigError', `volume "${name}": ${why}`);
    const asContainer = {
      name: container.name,
      image: image.reference,
      imagePullPolicy: image.pullPolicy,
    };
    const { ref } = await images.ensure(runScope, attempt, { ...request, container: asContainer });
    refs.set(name, ref);
  }
  return refs;
}
