import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { socketAnswers } from '@caulk/grpc';
import type { Scope } from '@caulk/scope';
import { lockFileOf } from './lock.js';

/** A kubelet takes no lock, but it serves these for as long as it runs. */
const KUBELET_SOCKETS = ['pod-resources/kubelet.sock', 'device-plugins/kubelet.sock'];

/** Throws if a kubelet is running in the root directory. It changes nothing there. */
export async function refuseLiveKubelet(parent: Scope, rootDir: string): Promise<void> {
  await using scope = parent.child('neighbour-check');
  const served = async (): Promise<boolean> => {
    const paths = KUBELET_SOCKETS.map((socket) => join(rootDir, socket));
    return (await Promise.all(paths.map((path) => socketAnswers(scope, path)))).includes(true);
  };
  if (!(await served())) return;
  const lockFile = lockFileOf(rootDir, 'device-manager');
  const servedByCaulk = existsSync(lockFile) && !(await realEnv.disk.lock(scope, lockFile));
  // Asked again under the lock, as Caulk's device-manager may have stopped in between.
  if (servedByCaulk || !(await served())) return;
  throw new Error(
    `a kubelet is running in ${rootDir}: take its place with \`caulk switch\`, stop it first (systemctl stop kubelet), or give Caulk another --root-dir`,
  );
}
