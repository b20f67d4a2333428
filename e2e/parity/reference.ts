import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import type { Runtime } from '@caulk/cri';
import type { Scope } from '@caulk/scope';
import { mountsUnder, startKubelet } from '@caulk/tools/lab';
import {
  forKubelet,
  HOST_DIRECTORY,
  MANIFESTS,
  PARITY_CONFIG,
  ROOT_DIR,
  writeHostFiles,
} from './manifests.js';
import { listPods } from './node-api.js';
import { type Observations, observe, removeSandboxes } from './observe.js';

export function saveManifests(directory: string, edit = (text: string) => text): void {
  mkdirSync(directory, { recursive: true });
  for (const [file, text] of MANIFESTS) writeFileSync(join(directory, file), edit(text));
}

function removeCgroup(directory: string): void {
  for (const entry of readdirSync(directory, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(directory, entry.name));
  }
  rmdirSync(directory);
}

/** So that the next agent can pass only by what it does itself. */
function wipeNode(): void {
  const mounts = mountsUnder(`${ROOT_DIR}/pods`);
  if (mounts.length > 0) execFileSync('umount', ['--lazy', ...mounts]);
  for (const path of [ROOT_DIR, '/var/log/pods', '/var/log/containers', HOST_DIRECTORY]) {
    for (const name of readdirSync(path)) rmSync(join(path, name), { recursive: true });
  }
  for (const tree of ['', ...readdirSync('/sys/fs/cgroup')]) {
    const kubepods = join('/sys/fs/cgroup', tree, 'kubepods');
    if (existsSync(kubepods)) removeCgroup(kubepods);
  }
}

/** Runs the manifests under the real kubelet, and leaves the node as it found it. */
export async function observeKubelet(
  parent: Scope,
  containerd: { endpoint: string },
  runtime: Runtime,
  manifestDir: string,
): Promise<{ observations: Observations; configText: string }> {
  await using scope = parent.child('kubelet');
  writeHostFiles(ROOT_DIR);
  saveManifests(manifestDir, forKubelet);
  const kubelet = await startKubelet(scope, { containerd, config: PARITY_CONFIG, manifestDir });
  const observations = await observe(scope, { runtime, listPods });
  await kubelet.kill();
  await removeSandboxes(runtime);
  wipeNode();
  return { observations, configText: readFileSync(kubelet.configFile, 'utf8') };
}
