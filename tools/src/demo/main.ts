import { join } from 'node:path';
import { Scope } from '@caulk/scope';
import { runProcess } from '@caulk/service';
import { POD_PROGRAMS } from '../programs/catalog.js';
import { ensurePrograms } from '../programs/ensure.js';
import { findProgram, onPath } from '../programs/find.js';
import { whyNoSandbox } from '../sandbox/command.js';
import { runInSandbox } from '../sandbox/run.js';
import { runPluginHalf } from './plugin-half.js';

// The demo's agent shares the machine's network, and must not take itself for a cluster's node.
for (const name of [
  'CAULK_KUBECONFIG',
  'CAULK_BOOTSTRAP_KUBECONFIG',
  'CAULK_CONFIG',
  'CAULK_CONFIG_DIR',
])
  process.env[name] = '';

/** Any version will do here. Debian's is old, but needs no micromamba. */
async function getKubectl(): Promise<string | undefined> {
  if (!onPath('kubectl')) await ensurePrograms(['kubectl']);
  if (!onPath('kubectl')) await ensurePrograms(['kubectl-1.20']);
  return onPath('kubectl') ?? findProgram('kubectl-1.20');
}

const whyNoPods =
  whyNoSandbox('host') ?? (await ensurePrograms(['nats-server', ...POD_PROGRAMS]))[0];

if (whyNoPods === undefined) {
  const inside = [process.execPath, ...process.execArgv, join(import.meta.dirname, 'with-pod.ts')];
  const kubectl = (await getKubectl()) ?? 'kubectl';
  await using scope = Scope.root('demo');
  process.exitCode = await runInSandbox(scope, [...inside, kubectl], { network: 'host' });
} else {
  console.log(`Pods cannot run here: ${whyNoPods}. The demo runs its plugin half.`);
  await runProcess('demo', runPluginHalf);
}
