import { cpus } from 'node:os';
import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import {
  conditionOf,
  container,
  containerIdOf,
  eventually,
  pod,
  PODS,
  POLITE,
} from '../cluster/support.js';
import { memoryFile, MIB, startNode, holding } from './lab.js';

/** So that pods have one CPU, whatever the machine has. */
const ONE_CPU = { systemReserved: { cpu: String(cpus().length - 1) } };
const asks = (cpu, more = {}) => ({ resources: { requests: { cpu }, ...more } });
const sized = (cpu, memory) => ({ requests: { cpu, memory }, limits: { cpu, memory } });

export function roomTests(lab) {
  test('a critical pod preempts the fewest pods of the lowest class, and none if all would not do', async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, ONE_CPU);
    const critical = { priorityClassName: 'system-cluster-critical' };
    await Promise.all([
      node.run('guaranteed', POLITE, {}, { resources: sized('400m', '50Mi') }),
      node.run('large', POLITE, {}, asks('400m')),
      node.run('small', POLITE, {}, asks('100m')),
      node.run('free', POLITE),
    ]);

    await node.add('vast', POLITE, critical, asks('1100m'));
    expect((await node.failed('vast')).reason).toBe('OutOfcpu');
    await node.run('vital', POLITE, critical, asks('400m'));

    const status = await node.failed('large');
    expect(status).toMatchObject({
      reason: 'Preempting',
      message: 'Preempted in order to admit critical pod',
    });
    expect(status.containerStatuses[0].state.terminated.exitCode).toBe(0);
    expect(conditionOf({ status }, 'DisruptionTarget').reason).toBe('TerminationByKubelet');
    for (const name of ['guaranteed', 'small', 'free'])
      expect(await node.running(name), name).toHaveLength(1);

    node.agent.writeManifest(
      'static.json',
      pod('static', { containers: [container(POLITE, asks('0.6'))] }),
    );
    await node.ready('static-node');
    for (const name of ['guaranteed', 'small'])
      expect((await node.failed(name)).reason).toBe('Preempting');
    node.agent.removeManifest('static.json');
    await node.gone('static-node');
    await node.expectClean();
  });

  test('a static pod makes way for one of a higher priority, and comes back with its data', async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, ONE_CPU);
    const write = (name, priorityClassName) => {
      const more = { ...asks('600m'), volumeMounts: [{ name: 'data', mountPath: '/data' }] };
      const containers = [container(`echo start >> /data/starts; ${POLITE}`, more)];
      node.agent.writeManifest(
        `${name}.json`,
        pod(name, { priorityClassName, containers, volumes: [{ name: 'data', emptyDir: {} }] }),
      );
    };
    write('lower', 'system-cluster-critical');
    await node.ready('lower-node');

    write('higher', 'system-node-critical');
    await node.ready('higher-node');
    expect(await node.running('lower-node')).toEqual([]);
    node.agent.removeManifest('higher.json');

    await eventually(() => node.running('lower-node')).toHaveLength(1);
    const [id] = await node.running('lower-node');
    await eventually(() => node.exec(id, 'cat', '/data/starts')).toBe('start\nstart\n');
    node.agent.removeManifest('lower.json');
    await node.gone('lower-node');
    await node.expectClean();
  });

  test('a resize is made in place, waits for room or for memory to be freed, and outlasts a restart', async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, ONE_CPU);
    const web = await node.run(
      'web',
      `${holding(40)} ${POLITE}`,
      {},
      { resources: sized('200m', '100Mi') },
    );
    await node.run('other', POLITE, {}, asks('500m'));
    const resize = (cpu, memory) =>
      node.patch(`${PODS}/web/resize`, {
        spec: { containers: [{ name: 'main', resources: sized(cpu, memory) }] },
      });
    const shown = async () => {
      const { status } = await node.getPod('web');
      const [{ resources, allocatedResources }] = status.containerStatuses;
      const conditions = status.conditions.filter(({ type }) => type.startsWith('PodResize'));
      return {
        inForce: resources,
        allocated: allocatedResources,
        conditions: conditions.map(({ type, reason }) => `${type} ${reason}`),
      };
    };
    const settled = (cpu, memory, ...conditions) => ({
      inForce: sized(cpu, memory),
      allocated: { cpu, memory },
      conditions,
    });
    const podCgroup = `kubepods/pod${web.metadata.uid}`;
    const limits = () =>
      [podCgroup, `${podCgroup}/${containerIdOf(web).replace('containerd://', '')}`].map(
        (cgroup) => Number(memoryFile(cgroup, 'memory.limit_in_bytes', 'memory.max')) / MIB,
      );
    expect(await shown()).toEqual(settled('200m', '100Mi'));

    await resize('400m', '200Mi');
    await eventually(shown).toEqual(settled('400m', '200Mi'));
    expect(limits()).toEqual([200, 200]);

    await resize('2', '200Mi');
    await eventually(shown).toEqual(settled('400m', '200Mi', 'PodResizePending Infeasible'));
    // An agent that adopts the pod does not take what its spec asks for as granted.
    await node.loseRecord('web');
    await node.restart();
    await resize('800m', '300Mi');
    await eventually(shown).toEqual(settled('400m', '200Mi', 'PodResizePending Deferred'));
    await node.restart();
    await node.remove(`${PODS}/other`);
    await eventually(shown).toEqual(settled('800m', '300Mi'));

    await resize('800m', '20Mi');
    await eventually(shown).toEqual({
      ...settled('800m', '300Mi', 'PodResizeInProgress Error'),
      allocated: { cpu: '800m', memory: '20Mi' },
    });
    expect(limits()).toEqual([300, 300]);
    await node.exec(containerIdOf(web), 'killall', 'dd');
    await eventually(shown).toEqual(settled('800m', '20Mi'));
    await eventually(limits).toEqual([20, 20]);

    expect(await node.running('web')).toEqual([containerIdOf(web)]);
    await eventually(() => node.eventsOf('web')).toContain('ResizeCompleted: Pod resize completed');
    await node.expectClean();
  });

  test("pod-level resources set the pod's cgroup and class, and limit a container that has no limit", async () => {
    await using scope = testScope();
    const node = await startNode(scope, lab, ONE_CPU);
    const env = [
      {
        name: 'LIMIT',
        valueFrom: { resourceFieldRef: { resource: 'limits.memory', divisor: '1Mi' } },
      },
    ];

    const whole = await node.run('whole', POLITE, { resources: sized('700m', '90Mi') }, { env });

    const podCgroup = `kubepods/pod${whole.metadata.uid}`;
    for (const cgroup of [
      podCgroup,
      `${podCgroup}/${containerIdOf(whole).replace('containerd://', '')}`,
    ])
      expect(Number(memoryFile(cgroup, 'memory.limit_in_bytes', 'memory.max'))).toBe(90 * MIB);
    expect(await node.exec(containerIdOf(whole), 'sh', '-c', 'echo $LIMIT')).toBe('90\n');
    await node.add('second', POLITE, { resources: { requests: { cpu: '400m' } } });
    expect((await node.failed('second')).reason).toBe('OutOfcpu');
    await node.expectClean();
  });
}
