// usage: parity.js kubelet|caulk. Runs the parity manifests under the agent's unit, and saves what it sees.
import { execFileSync } from 'node:child_process';
import { renameSync, rmSync, writeFileSync } from 'node:fs';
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
import { observePod, observeSharedCgroups, removeSandboxes } from '../../parity/observe.js';

const DIRECTORY = '/etc/kubernetes/manifests';
/** More at once would run into runc's own deadlines under emulation. */
const PODS_AT_ONCE = 4;
const SETTLE_MS = 600_000;

const agent = process.argv[2];
const scope = Scope.root('parity');
const runtime = new Runtime(scope, realEnv, {
  containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock',
  runtimeRequestTimeoutMs: SETTLE_MS,
});
writeHostFiles(ROOT_DIR);
execFileSync('systemctl', ['start', agent]);

const seen = {};
const waiting = [...MANIFESTS];
/** By the pod's name. Each is removed once it has been seen, so that the guest keeps up. */
const running = new Map();
for (let deadline = 0; waiting.length + running.size > 0;) {
  for (const [file, text] of waiting.splice(0, PODS_AT_ONCE - running.size)) {
    // Without an API server, the kubelet never learns that the runtime can make such a mount.
    const plain = text.replace('recursiveReadOnly: IfPossible', 'recursiveReadOnly: Disabled');
    writeFileSync(`${DIRECTORY}/.draft`, agent === 'kubelet' ? forKubelet(plain) : plain);
    renameSync(`${DIRECTORY}/.draft`, `${DIRECTORY}/${file}`);
    running.set(`${/^ {2}name: (.*)$/m.exec(text)[1]}-node`, file);
    deadline = Date.now() + SETTLE_MS;
  }
  await scope.sleep(3_000);
  // The agent may still be starting.
  const pods = (await listPods().catch(() => [])).filter(({ metadata }) =>
    running.has(metadata.name),
  );
  if (Date.now() > deadline)
    throw new Error(`${[...running.keys()]} did not settle: ${JSON.stringify(pods)}`);
  for (const pod of pods.filter(hasSettled)) {
    const { name, uid } = pod.metadata;
    seen[name] = { uid, ...(await observePod(runtime, pod)) };
    // Caulk links a log just after the start, which under emulation is long enough to be seen.
    if (Object.values(seen[name].containers ?? {}).some(({ sees, logLink }) => sees && !logLink))
      continue;
    rmSync(`${DIRECTORY}/${running.get(name)}`);
    running.delete(name);
  }
}
writeFileSync('/root/seen.json', JSON.stringify({ ...seen, kubepods: observeSharedCgroups() }));
execFileSync('systemctl', ['stop', agent]);
await removeSandboxes(runtime);
await scope.close();
