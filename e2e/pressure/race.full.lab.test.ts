import { totalmem } from 'node:os';
import { realEnv } from '@caulk/env/real';
import { readCgroupLayout, readWorkingSet } from '@caulk/node';
import { testScope } from '@caulk/scope/testing';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { containerIdOf, NEEDS, POLITE, shared } from '../cluster/support.js';
import { holding, memoryFile, MIB, podsLimitedTo, startLab, startNode } from './lab.js';

const ROUNDS = 10;
/** 50 MiB a second, by the clock. It ignores SIGTERM, and so grows through its grace period. */
const GROWING = `trap "" TERM; while :; do ${holding(5)} sleep 0.097; done`;
const ASKS_LITTLE = { resources: { requests: { memory: '1Mi' } } };

const workingSet = (cgroup) => readWorkingSet(realEnv, readCgroupLayout(realEnv, '/'), cgroup);

/** Resolves to the most that the cgroup had, and how fast it grew, until the pod was evicted. */
async function grow(scope, node, name, cgroup) {
  const samples = [];
  const stop = scope.every(10, () =>
    samples.push({ at: performance.now(), bytes: workingSet(cgroup) }),
  );
  await node.add(name, GROWING, {}, ASKS_LITTLE);
  const status = await node.failed(name);
  stop();
  expect(status.reason).toBe('Evicted');
  const peak = samples.reduce((most, each) => (each.bytes > most.bytes ? each : most));
  const before = samples.find(({ at }) => at > peak.at - 3_000);
  return { peak: peak.bytes, mibPerSecond: Math.round((peak.bytes - before.bytes) / MIB / 3) };
}

describeWith(NEEDS, 'a pod that grows by 50 MiB a second', () => {
  const lab = shared(startLab);

  test(`is evicted before the OOM killer acts, ${ROUNDS} times in a row, and its neighbour stays`, async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, podsLimitedTo(500));
    const idle = await node.run('idle', POLITE);
    const timesAtLimit = () =>
      memoryFile('kubepods', 'memory.failcnt', 'memory.events').match(/^(?:max )?(\d+)$/m)[1];

    for (let round = 1; round <= ROUNDS; round++) {
      const { peak, mibPerSecond } = await grow(scope, node, `hog-${round}`, '/kubepods');
      const pastMib = Math.round(peak / MIB - 400);
      console.info(`round ${round}: ${mibPerSecond} MiB/s, ${pastMib} MiB past the threshold`);
      expect(mibPerSecond).toBeGreaterThan(45);
      expect(pastMib).toBeLessThan(100);
      expect(timesAtLimit()).toBe('0');
      expect(await node.running('idle')).toEqual([containerIdOf(idle)]);
    }
    await node.expectClean();
  });

  test("is at most 100 MiB past the threshold of the machine's memory", async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab);
    const idle = await node.run('idle', POLITE);
    const thresholdAt = workingSet('/') + 600 * MIB;
    await node.restart({ evictionHard: { 'memory.available': String(totalmem() - thresholdAt) } });

    const { peak, mibPerSecond } = await grow(scope, node, 'hog', '/');

    const pastMib = Math.round((peak - thresholdAt) / MIB);
    console.info(`${mibPerSecond} MiB/s, ${pastMib} MiB past the threshold`);
    expect(pastMib).toBeLessThan(100);
    expect(await node.running('idle')).toEqual([containerIdOf(idle)]);
    await node.expectClean();
  });
});
