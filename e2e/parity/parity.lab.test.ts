import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { describeWith, NODE_IP, startAgent, startContainerd, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { checkAgainstDocs, checkValues, differences } from './compare.js';
import { excusesAt } from './excuses.js';
import { MANIFESTS, ROOT_DIR, writeHostFiles } from './manifests.js';
import { listPods } from './node-api.js';
import { observe, removeSandboxes } from './observe.js';
import { observeKubelet, saveManifests } from './reference.js';

describeWith(['containerd', 'kubelet', 'nats-server'], 'beside the real kubelet', () => {
  test('pods differ in exactly the ways that the docs list', { timeout: 900_000 }, async () => {
    await using scope = testScope();
    const containerd = await startContainerd(scope);
    const runtime = new Runtime(scope, realEnv, {
      containerRuntimeEndpoint: containerd.endpoint,
      runtimeRequestTimeoutMs: 120_000,
    });
    const manifestDir = tempDir(scope);
    const kubelet = await observeKubelet(scope, containerd, runtime, manifestDir);

    writeHostFiles(ROOT_DIR);
    saveManifests(manifestDir);
    const agent = await startAgent(scope, {
      containerd,
      manifestDir,
      rootDir: ROOT_DIR,
      kubeletConfig: kubelet.configText,
    });
    const caulk = await observe(scope, { runtime, listPods });
    await agent.stop();
    await removeSandboxes(runtime);

    expect(MANIFESTS.size).toBeGreaterThanOrEqual(30);
    expect(checkValues(kubelet.observations, caulk, excusesAt(NODE_IP))).toEqual({
      unexcused: [],
      wrong: [],
      noLongerDiffers: [],
    });
    const found = differences(kubelet.observations, caulk);
    expect(checkAgainstDocs(found)).toEqual({ undocumented: [], notFound: [] });
  });
});
