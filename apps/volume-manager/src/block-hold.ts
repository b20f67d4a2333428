import { dirname } from 'node:path';
import type { Env } from '@caulk/env';
import { mount, mountAt, unmountWithin } from '@caulk/node';
import type { Scope } from '@caulk/scope';
import { DIRECTORY_MODE, removeMountPoint } from './mount-points.js';

/** By the path's end, which has the pod's UID: the kernel gives it from the root of its maker. */
function loopDevicesOn({ disk: { now } }: Env, file: string): string[] {
  const end = file.slice(file.lastIndexOf('/plugins/kubernetes.io'));
  const isOnFile = (name: string): boolean =>
    now
      .read(`/sys/block/${name}/loop/backing_file`)
      ?.replace(/( \(deleted\))?\n$/, '')
      .endsWith(end) ?? false;
  const names = now.list('/sys/block').map(({ name }) => name);
  return names
    .filter((name) => name.startsWith('loop') && isOnFile(name))
    .map((name) => `/dev/${name}`);
}

/**
 * Keeps a block device open for a pod, as the kubelet does, so that no other disk can take its
 * number while a container is down: it is bound on `file`, and a loop device is put on that.
 */
export async function holdDevice(
  scope: Scope,
  env: Env,
  device: string,
  file: string,
): Promise<void> {
  if (!(await mountAt(env.disk, file))) {
    await env.disk.makeDirectory(dirname(file), DIRECTORY_MODE);
    await env.disk.write(file, '', { mode: DIRECTORY_MODE });
    await mount(scope, env, ['--bind', device, file]);
  }
  if (loopDevicesOn(env, file).length === 0) await env.programs.run(scope, 'losetup', ['-f', file]);
}

export async function releaseDevice(scope: Scope, env: Env, file: string): Promise<void> {
  for (const loop of loopDevicesOn(env, file))
    await env.programs.run(scope, 'losetup', ['-d', loop]);
  await unmountWithin(scope, env, file);
  await removeMountPoint(env.disk, file);
}

/** The pod's link is made first and removed last, since it is how the rest is found. */
export async function linkDevice({ disk }: Env, device: string, link: string): Promise<void> {
  if ((await disk.readLink(link)) !== device) {
    await disk.makeDirectory(dirname(link), DIRECTORY_MODE);
    await disk.remove(link);
    await disk.symlink(device, link);
  }
  await disk.sync(dirname(link));
}
