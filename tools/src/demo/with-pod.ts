import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf, NO_DEADLINE, retry, type Scope } from '@caulk/scope';
import { runProcess } from '@caulk/service';
import { startContainerd } from '../lab/containerd.js';
import { freePort } from '../lab/free-port.js';
import { runOk, spawnOwned } from '../lab/process.js';
import { tempDir } from '../lab/temp-dir.js';
import {
  CAULK,
  DEVICE_VARIABLE,
  RESOURCE,
  SAMPLE_POD,
  startSamplePlugin,
  suggest,
} from './sample.js';

const POD_START_TIMEOUT_MS = 60_000;
const NODE_NAME = 'node';
const POD_NAME = `demo-${NODE_NAME}`;

/** The whole demo. It runs inside a sandbox that shares only the machine's network and files. */
async function runWithPod(scope: Scope): Promise<void> {
  const directory = tempDir(scope);
  const rootDir = join(directory, 'root');
  const manifests = join(directory, 'manifests');
  const kubeconfig = join(directory, 'kubeconfig');
  const kubectl = [
    process.argv[2] ?? 'kubectl',
    '--kubeconfig',
    kubeconfig,
    '--cache-dir',
    directory,
  ];
  mkdirSync(manifests);
  writeFileSync(join(manifests, 'demo.yaml'), SAMPLE_POD);

  console.log('Starting a private containerd, the agent and a sample device plugin');
  const containerd = await startContainerd(scope);
  const agent = spawnOwned(scope, CAULK, [
    ...['up', '--root-dir', rootDir, '--pod-manifest-path', manifests],
    ...['--container-runtime-endpoint', containerd.endpoint, '--hostname-override', NODE_NAME],
    // The usual ports may be those of the machine's own kubelet.
    ...['--port', String(await freePort()), '--healthz-port', '0'],
  ]);
  await agent.waitForOutput('agent is ready');
  await (await startSamplePlugin(scope, rootDir)).ready();
  writeFileSync(kubeconfig, await runOk(scope, CAULK, ['kubeconfig', '--root-dir', rootDir]), {
    mode: 0o600,
  });

  const status = ['status', '--root-dir', rootDir];
  const running = retry(scope, { firstDelayMs: 100, maxDelayMs: 500 }, async () => {
    const screen = await runOk(scope, CAULK, status);
    if (!screen.includes('Running')) throw new Error('the pod is not running yet');
    return screen;
  });
  try {
    console.log(`\n${await scope.wait(running, POD_START_TIMEOUT_MS, 'the pod')}`);
  } catch (error) {
    scope.throwIfAborted();
    console.error(agent.output());
    throw new Error(`${messageOf(error)}: the agent's log is above`, { cause: error });
  }
  console.log(`The pod from ${join(manifests, 'demo.yaml')} holds one ${RESOURCE}.`);
  suggest(
    [...kubectl, 'exec', POD_NAME, '--', 'sh', '-c', `echo $${DEVICE_VARIABLE}`],
    [CAULK, ...status],
  );

  await scope.wait(agent.exited, NO_DEADLINE);
  throw new Error(`the agent has ended: ${agent.stderr()}`);
}

await runProcess('demo', runWithPod);
