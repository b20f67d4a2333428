import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { conditionOf, containerIdOf, eventually, POLITE } from '../cluster/support.js';
import { MIB, startNode } from './lab.js';

const UNUSED_IMAGE = 'localhost/unused:1';
const scratch = (emptyDir = {}) => ({ volumes: [{ name: 'data', emptyDir }] });
const MOUNTED = { volumeMounts: [{ name: 'data', mountPath: '/data' }] };

export function diskTests(lab) {
  test('a pod is evicted for its own limit, or for filling the disk or its inodes, and its files go', async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, {}, '200m');
    const [idle, blocks, inodes, limited] = await Promise.all([
      ...['idle', 'blocks', 'inodes'].map((name) => node.run(name, POLITE, scratch(), MOUNTED)),
      node.run('limited', POLITE, scratch({ sizeLimit: '100Ki' }), MOUNTED),
    ]);
    const sh = (pod, script) => node.exec(containerIdOf(pod), 'sh', '-c', script);

    await sh(limited, 'dd if=/dev/zero of=/data/file bs=1k count=200');
    await sh(blocks, 'dd if=/dev/zero of=/data/file bs=1M count=185');
    await sh(inodes, `cd /data; seq ${statfsSync(node.rootDir).ffree - 500} | xargs touch`);

    const status = await node.failed('limited');
    expect(status).toMatchObject({
      reason: 'Evicted',
      message: 'Usage of EmptyDir volume "data" exceeds the limit "100Ki". ',
    });
    expect(conditionOf({ status }, 'DisruptionTarget')).toBeUndefined();
    expect((await node.failed('blocks')).message).toMatch(
      /^The node was low on resource: ephemeral-storage\. Threshold quantity: 20Mi, /,
    );
    expect((await node.failed('inodes')).message).toMatch(
      /^The node was low on resource: inodes\. Threshold quantity: 1024, /,
    );
    await node.hasCondition('DiskPressure');
    await eventually(() => statfsSync(node.rootDir).ffree).toBeGreaterThan(19_000);
    expect(statfsSync(node.rootDir)).toSatisfy(({ bavail, blocks: all }) => bavail > all * 0.9);
    expect(await node.running('idle')).toEqual([containerIdOf(idle)]);
    await node.expectClean();
  });

  test('a disk that is filled from outside costs no pod, even after a restart, and new pods are refused', async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, { evictionPressureTransitionPeriod: '1s' }, '200m');
    const idle = await node.run('idle', POLITE, scratch(), MOUNTED);
    const filler = join(node.rootDir, 'filler');

    writeFileSync(filler, Buffer.alloc(185 * MIB));
    await node.restart();

    await eventually(async () =>
      (await node.status()).problems.map(({ message }) => message),
    ).toEqual([
      expect.stringMatching(
        /DiskPressure: nodefs.available fell below 10%, and .* something else has filled that disk/,
      ),
    ]);
    expect((await node.status()).signals).toContainEqual({
      signal: 'nodefs.available',
      available: expect.any(Number),
      threshold: 20 * MIB,
      margin: expect.toSatisfy((margin) => margin < 0),
    });
    await node.add('late', POLITE, {}, { resources: { requests: { memory: '10Mi' } } });
    expect((await node.failed('late')).message).toBe(
      'Pod was rejected: The node had condition: [DiskPressure]. ',
    );
    await node.run('critical', POLITE, { priorityClassName: 'system-cluster-critical' });
    await node.hasCondition('DiskPressure');

    rmSync(filler);
    await node.hasCondition('DiskPressure', 'False');
    expect(await node.running('idle')).toEqual([containerIdOf(idle)]);
    await node.expectClean();
  });

  test('dead containers and unused images are reclaimed, and no pod that would free nothing', async () => {
    await using scope = testScope();
    const { containerd } = lab;
    const node = await startNode(scope, lab, {
      imageGCHighThresholdPercent: 99,
      imageMinimumGCAge: '1ms',
    });
    await containerd.importImage({ name: UNUSED_IMAGE, config: { Cmd: ['unused'] } });
    const idle = await node.run('idle', POLITE);
    await node.add('done', 'true', { restartPolicy: 'OnFailure' });
    await eventually(async () => (await node.getPod('done')).status.phase).toBe('Succeeded');
    const { containerStatuses } = (await node.getPod('done')).status;
    const held = async () =>
      (await containerd.ctr('containers', 'list', '-q')) +
      (await containerd.ctr('images', 'list', '-q'));
    const dead = containerStatuses[0].containerID.replace('containerd://', '');
    expect(await held()).toContain(dead);

    await node.restart({ evictionHard: { 'imagefs.available': '99.999%' } });

    await eventually(held).not.toContain(dead);
    await eventually(held).not.toContain(UNUSED_IMAGE);
    await eventually(async () => JSON.stringify((await node.status()).problems)).toContain(
      'next to none',
    );
    expect(await node.running('idle')).toEqual([containerIdOf(idle)]);

    // Only the API server now knows how that pod ended.
    await node.loseRecord('done');
    await node.restart();
    await eventually(async () => (await node.agent.caulk('pods')).stdout).toMatch(
      /done .* (Completed|Succeeded)/,
    );
    expect((await node.getPod('done')).status.containerStatuses).toEqual(containerStatuses);
    await node.expectClean();
  });
}
