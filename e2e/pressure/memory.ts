import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { conditionOf, containerIdOf, eventually, POLITE, STUBBORN } from '../cluster/support.js';
import { holding, MIB, podsLimitedTo, startNode } from './lab.js';

/** Waits for the test's word, so that all else is in place first. */
const onCue = (script) => `until [ -e /cue ]; do sleep 0.1; done; ${script}`;
const asks = (memory) => ({ resources: { requests: { memory } } });

export function memoryTests(lab) {
  test('the pod that is furthest past its request is evicted, and keeps its reason though it exits 0', async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, podsLimitedTo(400));
    const signal = async () =>
      (await node.status()).signals.find((each) => each.signal === 'allocatableMemory.available');
    // Before any pod has made their cgroup, which would otherwise be watched too late.
    expect((await signal()).margin).toBeCloseTo(300 * MIB, -5);
    const [idle, , hog] = await Promise.all([
      node.run('idle', POLITE),
      node.run('paid', `${holding(170)} ${POLITE}`, {}, asks('200Mi')),
      node.run('hog', `${holding(20)} (${onCue(holding(130))} wait) & ${POLITE}`),
    ]);
    await eventually(signal).toMatchObject({ threshold: 100 * MIB, firstToGo: 'default/hog' });
    expect((await signal()).margin).toBeGreaterThan(0);

    await node.exec(containerIdOf(hog), 'touch', '/cue');
    const status = await node.failed('hog');

    expect(status.reason).toBe('Evicted');
    expect(status.message).toMatch(
      /^The node was low on resource: memory\. Threshold quantity: 100Mi, available: \d+[KM]i\. (Container main was using \d+[KM]i, request is 0, has larger consumption of memory\. )?$/,
    );
    expect(status.containerStatuses[0].state.terminated.exitCode).toBe(0);
    expect(conditionOf({ status }, 'DisruptionTarget')).toMatchObject({
      status: 'True',
      reason: 'TerminationByKubelet',
      message: status.message,
    });
    await eventually(() => node.eventsOf('hog')).toContain(`Evicted: ${status.message}`);
    await eventually(() => node.eventsOf('node')).toContain(
      'EvictionThresholdMet: Attempting to reclaim memory',
    );
    await node.hasCondition('MemoryPressure');

    await node.add('unlimited', POLITE);
    expect(await node.failed('unlimited')).toMatchObject({
      reason: 'Evicted',
      message: 'Pod was rejected: The node had condition: [MemoryPressure]. ',
    });
    await node.run('modest', POLITE, {}, asks('10Mi'));
    expect(await node.running('idle')).toEqual([containerIdOf(idle)]);
    expect(await node.running('paid')).toHaveLength(1);
    await node.expectClean();
  });

  test('a hard threshold cuts a long soft eviction short', async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, {
      ...podsLimitedTo(400),
      evictionSoft: { 'allocatableMemory.available': '250Mi' },
      evictionSoftGracePeriod: { 'allocatableMemory.available': '1s' },
      evictionMaxPodGracePeriod: 3000,
    });
    const grower = await node.run(
      'grower',
      `(${onCue(holding(130))} wait) & ${POLITE}`,
      {},
      asks('200Mi'),
    );
    await node.run('slow', `${holding(180)} ${STUBBORN}`, { terminationGracePeriodSeconds: 6000 });
    const deadline = async () => (await node.status()).terminations[0]?.deadline - Date.now();
    await eventually(deadline).toBeGreaterThan(2_900_000);
    expect(await deadline()).toBeLessThan(3_000_000);

    await node.exec(containerIdOf(grower), 'touch', '/cue');

    expect(await node.failed('slow')).toMatchObject({
      reason: 'Evicted',
      message: expect.stringContaining('quantity: 250Mi'),
    });
    expect(await node.running('grower')).toEqual([containerIdOf(grower)]);
    await node.expectClean();
  });

  test('under PID pressure the lowest priority goes first, and then the most processes', async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab);
    const forking = (count) =>
      `for n in $(seq ${count}); do sleep 9999 & done; touch /up; ${POLITE}`;
    const probe = { readinessProbe: { exec: { command: ['test', '-e', '/up'] } } };
    await node.kubectl('create priorityclass higher --value=10');
    await Promise.all([
      node.run('few', forking(1), {}, probe),
      node.run('many', forking(30), {}, probe),
      node.run('most', forking(60), { priorityClassName: 'higher' }, probe),
      node.run('critical', POLITE, { priorityClassName: 'system-node-critical' }),
    ]);

    // A pod that has yet to be adopted is ranked with the rest.
    await node.loseRecord('many');
    await node.restart({ evictionHard: { 'pid.available': '99.999%' } });
    await node.failed('most');

    const evicted = node.agent
      .logs()
      .split('\n')
      .filter((line) => line.includes('low on resource: pids'));
    expect(evicted.map((line) => JSON.parse(line).pod)).toEqual([
      'default/many',
      'default/few',
      'default/most',
    ]);
    await node.hasCondition('PIDPressure');
    await eventually(async () => JSON.stringify((await node.status()).problems)).toMatch(
      /PIDPressure.*only static and critical pods are left/,
    );
    expect(await node.running('critical')).toHaveLength(1);
    await node.expectClean();
  });
}
