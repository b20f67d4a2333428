import {
  existsSync,
  linkSync,
  mkdirSync,
  readdirSync,
  rmSync,
  statfsSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, runOk, startNats, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, exec, note, startNode, stubborn, uptime } from './node.js';

const LONG = { timeout: 60_000, interval: 100 };

describeWith(['containerd', 'nats-server'], 'one deadline', () => {
  test('with 15 s of grace and the agent down from 6 s to 8 s, a container dies at 15 s', async () => {
    await using scope = testScope();
    const node = await startNode(scope);
    const exits = node.recordExits(scope);
    const grace = { terminationGracePeriodSeconds: 15 };
    const hooked = (name, preStop) => ({
      ...grace,
      containers: [container('main', stubborn(name), { lifecycle: { preStop } })],
    });
    node.write('plain', { ...grace, containers: [container('main', stubborn('plain'))] });
    node.write('hooked', hooked('hooked', exec(`${note('hooked-hook')}; sleep 9999`)));
    node.write('sleeper', hooked('sleeper', { sleep: { seconds: 12 } }));
    await node.ready('plain', 'hooked', 'sleeper');
    await node.up('plain', 'hooked', 'sleeper');
    const id = await node.containerId('plain');

    for (const name of ['plain', 'hooked', 'sleeper']) node.remove(name);
    await expect.poll(() => node.events('plain', 'pod-stopping')).toHaveLength(1);
    const [{ deadline }] = await node.events('plain', 'pod-stopping');
    const began = uptime() + (Date.parse(deadline) - Date.now()) / 1000 - 15;
    await scope.sleep((began + 6 - uptime()) * 1000);
    await node.agent.kill();
    await scope.sleep((began + 8 - uptime()) * 1000);
    await node.agent.start();
    await expect.poll(() => exits.has(id), LONG).toBe(true);

    const diedAt = exits.get(id) - began;
    console.info(`the container died ${diedAt.toFixed(2)} s into its 15 s`);
    expect(diedAt).toBeGreaterThan(14.9);
    expect(diedAt).toBeLessThan(16);
    await node.expectClean();
    expect(node.notes('plain')).toEqual(['plain-up', 'plain-term']);
    expect(node.times('hooked-hook')).toHaveLength(1);
    expect(node.times('sleeper-term')[0] - began).toSatisfy((at) => at > 11.9 && at < 15);
  });

  test('pod-killer keeps a deadline with no pod-runner, after its own crash and with no broker', async () => {
    await using scope = testScope();
    const nats = await startNats(scope);
    const node = await startNode(scope, { split: true, args: ['--nats', nats.url] });
    const exits = node.recordExits(scope);
    node.write('alone', {
      terminationGracePeriodSeconds: 12,
      containers: [container('main', stubborn('alone'))],
    });
    await node.ready('alone');
    await node.up('alone');
    const id = await node.containerId('alone');
    const [runner, killer] = [await node.health('pod-runner'), await node.health('pod-killer')];

    node.remove('alone');
    await expect.poll(() => node.times('alone-term')).toHaveLength(1);
    const due = uptime() + ((await node.view('alone')).stopping.deadline - Date.now()) / 1000;
    process.kill(runner.pid, 'SIGSTOP');
    try {
      process.kill(killer.pid, 'SIGKILL');
      await expect
        .poll(() => node.health('pod-killer'), LONG)
        .toSatisfy(({ pid, ready }) => ready && pid !== killer.pid);
      await nats.kill();
      await expect.poll(() => exits.has(id), LONG).toBe(true);
    } finally {
      // Unless the agent has replaced it by now.
      if (existsSync(`/proc/${runner.pid}`)) process.kill(runner.pid, 'SIGCONT');
    }
    expect(exits.get(id) - due).toSatisfy((late) => late > -0.1 && late < 1.5);
    await nats.start({ wipeStore: true });
    await node.expectClean();
  });

  test('a full disk is reported, holds no stop up, and starts no run that it could not store', async () => {
    await using scope = testScope();
    const rootDir = tempDir(scope);
    const disks = ['pod-killer', 'pod-runner'].map((name) => join(rootDir, 'caulk', name));
    for (const disk of disks) {
      mkdirSync(disk, { recursive: true, mode: 0o700 });
      await runOk(scope, 'mount', ['-t', 'tmpfs', '-o', 'size=256k', 'tmpfs', disk]);
    }
    const node = await startNode(scope, { rootDir });
    node.write('full', {
      terminationGracePeriodSeconds: 4,
      containers: [container('main', stubborn('full'))],
    });
    await node.ready('full');
    await node.up('full');
    // Each file gets a second name, or the removal of a record would make room for the next.
    const fill = (disk, round) => {
      const filler = join(disk, 'filler', `${round}`);
      mkdirSync(filler, { recursive: true });
      expect(() => writeFileSync(join(filler, 'zeros'), Buffer.alloc(1 << 20))).toThrow('ENOSPC');
      for (const name of readdirSync(disk).filter((each) => each.endsWith('.json'))) {
        linkSync(join(disk, name), join(filler, name));
      }
    };
    // Twice, with a pause, as a record that is being replaced frees its old pages.
    for (const pauseMs of [500, 0]) {
      for (const disk of disks) fill(disk, pauseMs);
      await scope.sleep(pauseMs);
    }

    node.remove('full');
    await expect
      .poll(async () => (await node.health('pod-killer')).problems.join())
      .toMatch(/deadline of pod default\/full-node could not be stored.*free some disk space/);
    await expect.poll(() => node.sandboxes(), LONG).toEqual([]);
    expect(node.notes('full')).toEqual(['full-up', 'full-term']);
    await node.gone('full');
    expect(disks.map((disk) => statfsSync(disk).bavail)).toEqual([0, 0]);

    node.write('next');
    await expect
      .poll(async () => (await node.view('next'))?.waiting?.reason)
      .toBe('StateNotStored');
    expect(await node.sandboxes()).toEqual([]);
    for (const disk of disks) rmSync(join(disk, 'filler'), { recursive: true });
    await node.ready('next');
    node.remove('next');
    await node.expectClean();
  });
});
