// usage: parity.js kubelet|caulk. Runs the parity manifests under the agent's unit, and saves what it sees.
import { execFileSync } from 'node:child_process';
import { renameSync, writeFileSync } from 'node:fs';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { Scope } from '@caulk/scope';
import {
  forKubelet,
  hasSettled,
  MANIFESTS,
  ROOT_DIR,
  writeHostFiles,
} from '../../parity/manifests.js';
import { listPods } from '../../parity/node-api.js';
import { observe, removeSandboxes } from '../../parity/observe.js';

const DIRECTORY = '/etc/kubernetes/manifests';
/** More at once would run into runc's own deadlines under emulation. */
const STARTS_AT_ONCE = 3;
const SETTLE_MS = 600_000;

const agent = process.argv[2];
const scope = Scope.root('parity');
const runtime = new Runtime(scope, realEnv, {
  containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock',
  runtimeRequestTimeoutMs: SETTLE_MS,
});
writeHostFiles(ROOT_DIR);
execFileSync('systemctl', ['start', agent]);

const settled = new Set();
for (const [index, [file, text]] of [...MANIFESTS].entries()) {
  for (
    const deadline = Date.now() + SETTLE_MS;
    index - settled.size >= STARTS_AT_ONCE && Date.now() < deadline;
  ) {
    await scope.sleep(3_000);
    const pods = await listPods().catch(() => []);
    for (const { metadata } of pods.filter(hasSettled)) settled.add(metadata.name);
  }
  writeFileSync(`${DIRECTORY}/.draft`, agent === 'kubelet' ? forKubelet(text) : text);
  renameSync(`${DIRECTORY}/.draft`, `${DIRECTORY}/${file}`);
}
writeFileSync(
  '/root/seen.json',
  JSON.stringify(await observe(scope, { runtime, listPods }, SETTLE_MS)),
);
execFileSync('systemctl', ['stop', agent]);
await removeSandboxes(runtime);
await scope.close();
