import { type Pod, usedVolumes } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { MissingError } from '../../pod/object-content.js';
import { PodPaths } from '../../pod/paths.js';
import type { FileKey } from '../../pod/variables.js';
import { pinInside } from './pin.js';
import { EMPTY_DIR } from './places.js';

const MAX_FILE_BYTES = 1024 * 1024;

/**
 * The first value of a key, in lines of `KEY=VALUE` that a backslash may continue. Quotes are a part
 * of the value. No error quotes the file, which may hold a secret.
 */
export function findKey(text: string, key: string): string | undefined {
  let begun: string | undefined;
  for (const [index, raw] of text.split('\n').entries()) {
    const line = raw.trim();
    if (line === '' || line.startsWith('#')) {
      if (begun !== undefined) throw new Error(`line ${index} ends with \\, but no value follows`);
      continue;
    }
    const whole = begun === undefined ? line : `${begun} ${line}`;
    begun = whole.endsWith('\\') ? whole.slice(0, -1).trimEnd() : undefined;
    if (begun !== undefined) continue;
    const at = whole.indexOf('=');
    if (at < 1) throw new Error(`line ${index + 1} is not KEY=VALUE`);
    if (whole.slice(0, at).trim() === key) return whole.slice(at + 1).trim();
  }
  if (begun !== undefined) throw new Error('its last line ends with \\');
  return undefined;
}

/** Undefined for an optional one that is missing. */
export async function readFileKey(
  owner: Scope,
  { env, config }: Service,
  pod: Pod,
  { volumeName, path, key, optional }: FileKey,
): Promise<string | undefined> {
  await using scope = owner.child('env-file');
  const { uid } = pod.metadata;
  const disk = env.disk.isolate(scope, uid);
  const volumePath = new PodPaths(config, uid).volume(EMPTY_DIR, volumeName);
  const missing = (): never => {
    throw new MissingError(
      'no container has written the file: write it in an init container, or mark the key optional',
    );
  };
  try {
    if (!usedVolumes(pod).some(({ name }) => name === volumeName)) missing();
    const file = await pinInside(disk, { root: '/', volumePath, subPath: path }, missing);
    const { kind, size = 0 } = (await disk.stat(file)) ?? {};
    if (kind !== 'file' || size > MAX_FILE_BYTES)
      throw new Error('it must be a file of at most 1 MiB');
    const value = findKey(await disk.readText(file), key);
    if (value === undefined)
      throw new MissingError('it has no such key: add it, or mark it optional');
    return value;
  } catch (cause) {
    if (optional && cause instanceof MissingError) return undefined;
    throw new Error(
      `environment variable key "${key}" not found in file "${path}" of volume "${volumeName}": ${messageOf(cause)}`,
      { cause },
    );
  }
}
