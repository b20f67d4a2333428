/** An image's name as written: no default registry or tag is added. */
export interface ImageReference {
  repository: string;
  tag: string | undefined;
  digest: string | undefined;
}

const HOST_PART = '[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?';
const HOST = `(?:${HOST_PART}(?:\\.${HOST_PART})*|\\[[a-fA-F0-9:]+\\])(?::\\d+)?`;
const PATH_PART = '[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*';
const REFERENCE = new RegExp(
  `^((?:${HOST}/)?${PATH_PART}(?:/${PATH_PART})*)(?::(\\w[\\w.-]{0,127}))?` +
    '(?:@(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}))?$',
);
const MAX_REPOSITORY_LENGTH = 255;
const MAX_REFERENCE_LENGTH = 1024;

/** Undefined if `image` is not a valid name. */
export function parseImageReference(image: string): ImageReference | undefined {
  if (image.length > MAX_REFERENCE_LENGTH || /^[0-9a-f]{64}$/.test(image)) return undefined;
  const [, repository, tag, digest] = REFERENCE.exec(image) ?? [];
  if (repository === undefined || repository.length > MAX_REPOSITORY_LENGTH) return undefined;
  return { repository, tag, digest };
}
