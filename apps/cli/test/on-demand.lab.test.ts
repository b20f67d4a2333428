import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connectBus } from '@caulk/bus';
import { busNamespace, unmountVolumes } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { busAddressFile, claimStateDir, whyNotReady } from '@caulk/service';
import { startCsiDriver } from '@caulk/tools/csi';
import { describeWith, startAgent, startContainerd } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

const PATIENT = { timeout: 30_000 };

async function busOf(scope, { rootDir }) {
  const { url, nodeName } = await busAddressFile(realEnv, rootDir).read();
  return connectBus(scope, { url, name: 'test', namespace: busNamespace(nodeName) });
}

async function managerOf(agent) {
  const { services } = JSON.parse((await agent.caulk('status', '-o', 'json')).stdout);
  return services.find(({ name }) => name === 'volume-manager');
}

const unmount = (bus) => bus.request(unmountVolumes, { podUid: 'gone' }, { timeoutMs: 30_000 });

describeWith(['containerd', 'nats-server'], 'caulk up starts volume-manager', () => {
  test('at a request, which is served, and misses it from then on', async () => {
    await using scope = testScope();
    const agent = await startAgent(scope, {
      split: true,
      containerd: await startContainerd(scope),
    });
    const bus = await busOf(scope, agent);
    expect(await managerOf(agent)).toBeUndefined();
    expect(await agent.caulk('volumes')).toMatchObject({ code: 0, stdout: 'No volumes.\n' });

    expect(await unmount(bus)).toEqual({ waitingFor: [] });
    const { state, pid } = await managerOf(agent);
    expect(state).toBe('ready');
    expect((await agent.caulk('leaks')).stdout).toBe('No leaks.\n');

    process.kill(pid, 'SIGKILL');
    await expect.poll(() => whyNotReady(bus)).toContain('not ready: volume-manager');
    await expect.poll(() => whyNotReady(bus), PATIENT).toBeUndefined();
    expect(await agent.stop()).toEqual({ code: 0, signal: null });
  });

  test('for a CSI driver or for what is on disk, and again after a start that fails', async () => {
    await using scope = testScope();
    const agent = await startAgent(scope);
    const { rootDir } = agent;
    {
      await using other = scope.child('another copy');
      await claimStateDir(other, realEnv, rootDir, 'volume-manager');
      const bus = await busOf(other, agent);
      await expect(unmount(bus)).rejects.toThrow('did not start: another Caulk volume-manager');
      expect(await managerOf(agent)).toMatchObject({ state: 'down' });
    }
    await expect.poll(() => managerOf(agent), PATIENT).toMatchObject({ state: 'ready' });

    await agent.stop();
    await agent.start();
    expect(await managerOf(agent)).toBeUndefined();
    {
      await using driver = scope.child('driver');
      await startCsiDriver(driver, { rootDir });
      await expect.poll(() => managerOf(agent), PATIENT).toMatchObject({ state: 'ready' });
    }

    await agent.stop();
    const staging = join(rootDir, 'plugins/kubernetes.io/csi/d.example/0a');
    mkdirSync(staging, { recursive: true });
    writeFileSync(join(staging, 'vol_data.json'), '{"driverName":"d.example","volumeHandle":"h"}');
    await agent.start();
    await expect.poll(() => managerOf(agent), PATIENT).toMatchObject({ state: 'ready' });
  });
});
