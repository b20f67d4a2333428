import { chmodSync, mkdirSync, readdirSync, realpathSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { requireSandbox } from '../lab/containerd.js';
import { runOk } from '../lab/process.js';

/**
 * The tests make their volumes in the node's /tmp, which a sandbox shares with the machine.
 * This puts `directory` in its place. Only the entries that hold a `needed` path show through.
 */
export async function replaceTmp(
  scope: Scope,
  directory: string,
  needed: readonly string[],
): Promise<void> {
  requireSandbox('a private /tmp');
  const mount = (...args: string[]): Promise<string> => runOk(scope, 'mount', ['-n', ...args]);
  chmodSync(directory, 0o1777);
  // As a peer of the root's mount, it would repeat each of its mounts there.
  await mount('--bind', '--make-private', directory, directory);
  const paths = needed.flatMap((path) => [path, realpathSync(path)]);
  for (const entry of readdirSync('/tmp')) {
    const [source, target] = [join('/tmp', entry), join(directory, entry)];
    if (!paths.some((path) => `${path}/`.startsWith(`${source}/`))) continue;
    if (statSync(source).isDirectory()) mkdirSync(target);
    else writeFileSync(target, '');
    await mount('--rbind', '--make-rprivate', source, target);
  }
  await mount('--rbind', '--make-rshared', directory, '/tmp');
}
