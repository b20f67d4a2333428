import { implement, type Implementation } from '@caulk/grpc';
import { Image, ImageFsInfoResponse, ImageServiceService } from '@caulk/proto/cri';
import type { RuntimeState } from './state.js';

const PULL_MS = 1_500;

export function findImage({ images }: RuntimeState, name = ''): Image | undefined {
  return images.get(name) ?? [...images.values()].find(({ repoTags }) => repoTags.includes(name));
}

export function addImage(state: RuntimeState, name: string): Image {
  const id = `sha256:${state.kernel.random.hex(64)}`;
  const image =
    findImage(state, name) ?? Image.fromPartial({ id, repoTags: [name], size: 1_000_000n });
  state.images.set(image.id, image);
  return image;
}

/** Its registry has every image. */
export function imageService(state: RuntimeState): Implementation {
  return implement(ImageServiceService, {
    listImages: () => ({ images: [...state.images.values()] }),
    imageStatus: ({ image }) => ({ image: findImage(state, image?.image), info: {} }),
    async pullImage({ image }, { scope }) {
      await scope.sleep(state.kernel.random.latency(PULL_MS));
      return { imageRef: addImage(state, image?.image ?? '').id };
    },
    removeImage({ image }) {
      state.images.delete(findImage(state, image?.image)?.id ?? '');
      return {};
    },
    imageFsInfo: () =>
      ImageFsInfoResponse.fromPartial({
        imageFilesystems: [{ fsId: { mountpoint: '/var/lib/containerd' } }],
      }),
  });
}
