import { readdirSync } from 'node:fs';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import {
  BUSYBOX_IMAGE,
  describeWith,
  labKubeletConfig,
  startAgent,
  startContainerd,
} from '@caulk/tools/lab';
import { expect, test } from 'vitest';

const manifest = `apiVersion: v1
kind: Pod
metadata: {name: talker}
spec:
  hostNetwork: true
  containers:
  - {name: c, image: "${BUSYBOX_IMAGE}", command: [sh, -c, "seq 100; sleep 600"]}
`;

describeWith(['containerd', 'nats-server'], 'the whole agent', () => {
  test("rotates a new pod's log, and keeps its container through a bad save and a crash", async () => {
    await using scope = testScope();
    const containerd = await startContainerd(scope);
    const runtime = new Runtime(scope, realEnv, {
      containerRuntimeEndpoint: containerd.endpoint,
      runtimeRequestTimeoutMs: 30_000,
    });
    const containers = async () => (await runtime.call('listContainers', {})).containers;
    const kubeletConfig = labKubeletConfig({
      containerLogMaxSize: '1Ki',
      containerLogMonitorInterval: '1h',
    });
    const agent = await startAgent(scope, { containerd, kubeletConfig });
    const status = async () => (await agent.caulk('status')).stdout;

    agent.writeManifest('talker', manifest);
    const logs = () => readdirSync('/var/log/pods', { recursive: true }).join();
    await expect.poll(logs).toMatch(/c\/0\.log\.\d{8}-\d{6}/);
    const running = await containers();

    agent.writeManifest('talker', manifest.slice(0, -20));
    await expect.poll(status).toMatch(/talker.yaml:7: error: is not valid YAML/);
    await agent.kill();
    await agent.start();
    await expect.poll(status).toMatch(/talker.yaml: its last good version stays in use/);
    agent.writeManifest('talker', manifest);
    await expect.poll(status).not.toMatch(/talker.yaml/);
    expect((await agent.caulk('pods')).stdout).toMatch(/talker-node.*Running/);
    expect(await containers()).toEqual(running);
  });
});
