import { testScope } from '@caulk/scope/testing';
import { describeWith, labKubeletConfig, startAgent, startContainerd } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

describeWith(['containerd', 'nats-server'], 'the bundled agent', () => {
  test("runs from the kubelet's file, and answers again after it is killed", async () => {
    await using scope = testScope();
    const containerd = await startContainerd(scope);
    const agent = await startAgent(scope, { containerd, kubeletConfig: labKubeletConfig() });
    expect(await agent.caulk('status')).toMatchObject({ code: 0 });
    await agent.kill();
    expect(await agent.caulk('status')).toMatchObject({ code: 1 });
    await agent.start();
    expect(await agent.caulk('status')).toMatchObject({ code: 0 });
  });
});
