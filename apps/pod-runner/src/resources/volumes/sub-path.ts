import { dirname } from 'node:path';
import type { Env, FileKind, IsolatedDisk } from '@caulk/env';
import { mount, unmountWithin } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import { makeLikeVolume, type PathInVolume, pinInside } from './pin.js';

export interface SubPath extends PathInVolume {
  /** Where it is bound, out of every container's reach, for the runtime to mount. */
  target: string;
}

/** `source` is a path that no container can change. */
export async function bind(
  scope: Scope,
  env: Env,
  source: string,
  kind: FileKind | undefined,
  target: string,
): Promise<void> {
  const { disk } = env;
  await unmountWithin(scope, env, target);
  await disk.remove(target);
  await disk.makeDirectory(kind === 'directory' ? target : dirname(target), 0o750);
  if (kind !== 'directory') await disk.write(target, '');
  await mount(scope, env, ['--bind', source, target]);
}

export async function bindSubPath(
  scope: Scope,
  env: Env,
  isolated: IsolatedDisk,
  part: SubPath,
): Promise<void> {
  const source = await pinInside(isolated, part, makeLikeVolume);
  const wanted = await isolated.stat(source);
  if ((await isolated.stat(part.target))?.identity === wanted?.identity) return;
  await bind(scope, env, source, wanted?.kind, part.target);
}
