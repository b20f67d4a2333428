import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { testScope } from '@caulk/scope/testing';
import { describeWith, labKubeletConfig, startLogind } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, note, startNode, stubborn } from '../pods/node.js';
import { PATIENT, problemsOf } from './support.js';

const NEEDS = [
  'containerd',
  'nats-server',
  'systemd',
  'systemctl',
  'systemd-logind',
  'systemd-inhibit',
  'dbus-daemon',
  'dbus-send',
];
const DROP_INS = '/etc/systemd/logind.conf.d';
const polite = (name) =>
  `trap '${note(`${name}-term`)}; exit 0' TERM; ${note(`${name}-up`)}; sleep 9999 & wait`;

describeWith(NEEDS, 'a shutdown through logind', () => {
  test('waits for ordinary and then critical pods, fits the time that logind allows, and ends its lock with the agent', async () => {
    await using scope = testScope();
    const logind = await startLogind(scope);
    mkdirSync(DROP_INS);
    writeFileSync(`${DROP_INS}/zz-wins.conf`, '[Login]\nInhibitDelayMaxSec=12\n');
    const grace = { shutdownGracePeriod: '120s', shutdownGracePeriodCriticalPods: '90s' };
    const node = await startNode(scope, { kubeletConfig: labKubeletConfig(grace) });
    node.write('plain', {
      terminationGracePeriodSeconds: 10,
      containers: [container('main', stubborn('plain'))],
    });
    node.write('vital', {
      priorityClassName: 'system-node-critical',
      containers: [container('main', polite('vital'))],
    });
    await node.up('plain', 'vital');
    await expect.poll(logind.locks, PATIENT).toMatch(/kubelet.*shutdown.*delay/);
    expect(readFileSync(`${DROP_INS}/99-kubelet.conf`, 'utf8')).toContain('InhibitDelayMaxSec=120');
    expect(await problemsOf(node.agent)).toContain('logind delays a shutdown by 12 s, not 120 s');

    await node.agent.kill();
    await expect.poll(logind.locks, PATIENT).toContain('No inhibitors');
    await node.agent.start();
    await expect.poll(logind.locks, PATIENT).toContain('kubelet');
    await logind.powerOff();
    await expect.poll(() => existsSync(logind.poweredOffFile), PATIENT).toBe(true);

    // A quarter of the 12 s is for ordinary pods.
    expect(node.times('vital-term')[0] - node.times('plain-term')[0]).toSatisfy(
      (gap) => gap > 2 && gap < 9,
    );
    for (const name of ['plain', 'vital']) {
      await expect
        .poll(() => node.events(name, 'pod-terminated'), PATIENT)
        .toMatchObject([{ reason: 'NodeShutdown', phase: 'Failed' }]);
    }

    // The machine is still there, so logind calls the shutdown off.
    await expect.poll(() => node.notes('vital-up'), PATIENT).toHaveLength(2);
    await expect.poll(logind.locks, PATIENT).toContain('kubelet');
    for (const name of ['plain', 'vital']) node.remove(name);
    await node.expectClean();
  });
});
