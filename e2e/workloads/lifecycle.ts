import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { testScope } from '@caulk/scope/testing';
import { program, rounds } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { conditionOf, container, eventually, isReady, PODS, POLITE } from '../cluster/support.js';
import { CONFIG_MAPS } from './lab.js';

export function lifecycleTests(lab): void {
  const statusOf = async (name) => (await lab.getPod(name)).status;
  const mainOf = async (name) => (await statusOf(name)).containerStatuses?.[0];
  const removePods = async (...names) => {
    for (const name of names) await lab.remove(`${PODS}/${name}`);
    for (const name of names) await lab.gone(name);
  };

  test('a pod that the kubelet would reject fails, with its reason', async () => {
    const rejected = {
      SysctlForbidden: [{ securityContext: { sysctls: [{ name: 'kernel.msgmax', value: '10' }] } }],
      PodOSNotSupported: [{ os: { name: 'windows' } }],
      PodOSSelectorNodeLabelDoesNotMatch: [{}, { labels: { 'kubernetes.io/os': 'windows' } }],
      SupplementalGroupsPolicyNotSupported: [
        { securityContext: { supplementalGroupsPolicy: 'Strict' } },
      ],
    };
    for (const [reason, pod] of Object.entries(rejected))
      await lab.addPod(reason.toLowerCase(), ...pod);
    for (const reason of Object.keys(rejected)) {
      await eventually(() => statusOf(reason.toLowerCase())).toMatchObject({
        phase: 'Failed',
        reason,
        message: expect.stringMatching(/^Pod was rejected: /),
      });
      await lab.hasEvent(reason.toLowerCase(), new RegExp(`^${reason}: `));
    }
    await removePods(...Object.keys(rejected).map((reason) => reason.toLowerCase()));
  });

  test('each condition has the generation that it was made from', async () => {
    const generations = async () =>
      (await statusOf('generations')).conditions.map((each) => each.observedGeneration);
    await lab.runPod('generations');
    expect(await generations()).toEqual([1, 1, 1, 1, 1]);
    await lab.patch(`${PODS}/generations`, { spec: { activeDeadlineSeconds: 9_999 } });
    await eventually(generations).toEqual([2, 2, 2, 2, 2]);
    await removePods('generations');
  });

  test("a container's own restartPolicy beats its pod's", async () => {
    const exits = (name, code, restartPolicy) => container(`exit ${code}`, { name, restartPolicy });
    await lab.addPod('once', { containers: [exits('main', 1, 'Never')] });
    await lab.addPod('again', { restartPolicy: 'Never', containers: [exits('main', 0, 'Always')] });
    await lab.addPod('init', { initContainers: [exits('init', 1, 'Never')] });
    await eventually(() => statusOf('once')).toMatchObject({
      phase: 'Failed',
      containerStatuses: [{ restartCount: 0 }],
    });
    await eventually(async () => (await mainOf('again'))?.restartCount).toBeGreaterThan(0);
    await eventually(() => statusOf('init')).toMatchObject({
      phase: 'Failed',
      initContainerStatuses: [{ restartCount: 0 }],
    });
    await removePods('once', 'again', 'init');
  });

  test('under OnFailure the status goes on after an exit 0 that was no end', async () => {
    await using scope = testScope();
    const pod = await lab.runPod('probed', {
      restartPolicy: 'OnFailure',
      terminationGracePeriodSeconds: 30,
      initContainers: [container('sleep 1', { name: 'init' })],
      containers: [
        container(POLITE, {
          livenessProbe: {
            exec: { command: ['test', '!', '-e', '/tmp/sick'] },
            periodSeconds: 1,
            failureThreshold: 1,
          },
          // It cannot start again until the test lets it, so that the exit has time to be reported.
          envFrom: [
            { configMapRef: { name: (await lab.addConfigMap('needed', {})).metadata.name } },
          ],
        }),
      ],
    });
    await lab.remove(`${CONFIG_MAPS}/needed`);
    await scope.sleep(200);
    await lab.sh(pod, 'touch /tmp/sick');
    await eventually(async () => (await lab.waitingOf('probed'))?.reason, 30_000).toBe(
      'CreateContainerConfigError',
    );
    await lab.addConfigMap('needed', {});
    await eventually(() => mainOf('probed'), 30_000).toMatchObject({
      restartCount: 1,
      ready: true,
    });

    // In a new sandbox the init container runs again, which the server does not let its status say.
    const { items } = await lab.runtime.call('listPodSandbox', { filter: undefined });
    const { id } = items.find(({ metadata }) => metadata.name === 'probed');
    const refusals = () => lab.agent.logs().split('may not be transitioned').length - 1;
    await lab.runtime.call('stopPodSandbox', { podSandboxId: id });
    await eventually(async () => conditionOf(await lab.getPod('probed'), 'Ready').status).toBe(
      'False',
    );
    await eventually(() => statusOf('probed'), 30_000).toMatchObject({
      initContainerStatuses: [{ restartCount: 1 }],
      // containerd kills the container first, so one start may fail in the sandbox as it goes.
      containerStatuses: [{ restartCount: expect.toBeOneOf([2, 3]), ready: true }],
    });
    expect(refusals()).toBe(0);
    await removePods('probed');
  });

  test('a Secret and an emptyDir may be mounted inside a ConfigMap', async () => {
    await lab.addConfigMap('outer', { config: 'one' });
    await lab.addSecret('inner', { key: '-two' });
    const pod = await lab.runPod('nested', {
      volumes: [
        { name: 'outer', configMap: { name: 'outer' } },
        { name: 'inner', secret: { secretName: 'inner' } },
        { name: 'scratch', emptyDir: {} },
      ],
      containers: [
        container(POLITE, {
          volumeMounts: [
            { name: 'outer', mountPath: '/cfg' },
            { name: 'inner', mountPath: '/cfg/tls' },
            { name: 'scratch', mountPath: '/cfg/tmp' },
          ],
        }),
      ],
    });
    const read = () => lab.sh(pod, 'touch /cfg/tmp/file && cat /cfg/config /cfg/tls/key');
    expect(await read()).toBe('one-two');
    await lab.patch(`${CONFIG_MAPS}/outer`, { data: { config: 'new' } });
    await eventually(read).toBe('new-two');
    await removePods('nested');
  });

  test('a subPath of a ConfigMap that keeps changing fails no start, and keeps its content', async () => {
    await using scope = testScope();
    await lab.addConfigMap('restless', { key: '0' });
    const changing = scope.task('changes', '', async (task) => {
      for (let version = 1; ; version++) {
        await lab.patch(`${CONFIG_MAPS}/restless`, { data: { key: `${version}` } });
        await task.sleep(40);
      }
    });
    const items = ['file', 'directory/file'].map((path) => ({ key: 'key', path }));
    const volumeMounts = ['file', 'directory'].map((subPath) => ({
      name: 'v',
      mountPath: `/${subPath}`,
      subPath,
    }));
    const count = Math.max(6, rounds(36));
    await lab.addPod('starts', {
      restartPolicy: 'Never',
      volumes: [{ name: 'v', configMap: { name: 'restless', items, defaultMode: 0o440 } }],
      containers: Array.from({ length: count }, (_, index) =>
        container(POLITE, { name: `c${index}`, volumeMounts }),
      ),
    });
    await eventually(async () => (await statusOf('starts')).phase).toMatch(/Running|Failed/);
    await changing.close();
    const pod = await lab.getPod('starts');
    expect(pod.status.containerStatuses.filter(({ state }) => !state.running)).toEqual([]);
    await eventually(async () => isReady(await lab.getPod('starts'))).toBe(true);
    expect(
      await lab.sh(pod, 'cat /file; echo; cat /directory/file; echo; stat -c %a /file'),
    ).toMatch(/^\d+\n\d+\n440\n$/);
    await removePods('starts');
  });

  test("the node sets the kubelet's kernel tunables and iptables chains, and again after a restart", async () => {
    const rules = (name, table) =>
      execFileSync(program(name), ['-t', table, '-S'], { encoding: 'utf8' })
        .split('\n')
        .filter((line) => /KUBE-/.test(line));
    const expectChains = async () => {
      await eventually(() => rules('ip6tables', 'filter')).toEqual(['-N KUBE-KUBELET-CANARY']);
      expect(rules('iptables', 'filter')).toEqual([
        '-N KUBE-FIREWALL',
        '-N KUBE-KUBELET-CANARY',
        '-A INPUT -j KUBE-FIREWALL',
        '-A OUTPUT -j KUBE-FIREWALL',
        expect.stringMatching(
          /^-A KUBE-FIREWALL ! -s 127.0.0.0\/8 -d 127.0.0.0\/8 .*! --ctstate RELATED,ESTABLISHED,DNAT -j DROP$/,
        ),
      ]);
      expect(rules('iptables', 'mangle')).toEqual([
        '-N KUBE-IPTABLES-HINT',
        '-N KUBE-KUBELET-CANARY',
      ]);
    };
    await expectChains();
    await lab.agent.stop();
    // The sandbox's own copy.
    writeFileSync('/run/sysctl/panic', '0\n');
    for (const name of ['iptables', 'ip6tables'])
      execFileSync(program(name), ['-X', 'KUBE-KUBELET-CANARY']);
    await lab.agent.start();
    expect(readFileSync('/proc/sys/kernel/panic', 'utf8').trim()).toBe('10');
    await expectChains();
  });
}
