import type { Image } from '@caulk/proto/cri';
import type { NodeImage } from './types.js';

const MAX_NAMES = 5;

/** In the kubelet's order, largest first. The scheduler prefers a node that has a pod's image. */
export function nodeImages(images: readonly Image[], maxImages: number): NodeImage[] {
  return images
    .toSorted((a, b) => Number(b.size - a.size) || (a.id < b.id ? 1 : -1))
    .slice(0, maxImages < 0 ? undefined : maxImages)
    .map(({ repoDigests, repoTags, size }) => ({
      names: [...repoDigests, ...repoTags].slice(0, MAX_NAMES),
      ...(size > 0n && { sizeBytes: Number(size) }),
    }));
}
