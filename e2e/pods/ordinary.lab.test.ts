import { describeWith } from '@caulk/tools/lab';
import { beforeAll, expect, test } from 'vitest';
import { container, note, POLITE, sh, sharedNode } from './node.js';

const PATIENT = { timeout: 60_000, interval: 200 };
const hasFile = (path) => ({ exec: { command: ['test', '-e', path] } });
const upAfter = (seconds) => `(sleep ${seconds}; touch /tmp/ok) & ${POLITE}`;
const main = (script, more) => ({ containers: [container('main', script, more)] });
const labels = {
  downwardAPI: { items: [{ path: 'name', fieldRef: { fieldPath: 'metadata.name' } }] },
};
/** Its shell outlives the child that the kernel kills, and exits 0. */
const runsOutOfMemory = (name) =>
  container(
    'init',
    `${note(name)}; (dd if=/dev/zero of=/dev/null bs=64M count=1); sleep 1; exit 0`,
    {
      resources: { limits: { memory: '16Mi' } },
    },
  );

const PODS = {
  'slow-startup': main(upAfter(24), { startupProbe: hasFile('/tmp/ok') }),
  'slow-liveness': main(`(sleep 24; touch /tmp/ok) & ${note('slow-liveness')}; ${POLITE}`, {
    livenessProbe: { exec: { command: sh(`test -e /tmp/ok && ${note('found-alive')}`) } },
  }),
  'never-alive': main(POLITE, { livenessProbe: { ...hasFile('/tmp/ok'), periodSeconds: 2 } }),
  // It is up just after its first probe, however late a busy machine runs that.
  quick: main(POLITE, {
    readinessProbe: {
      exec: { command: sh('test -e /tmp/ok || ! touch /tmp/ok') },
      periodSeconds: 3_600,
    },
  }),
  expanded: main(upAfter(0), {
    env: [{ name: 'FLAG', value: '/tmp/ok' }],
    startupProbe: hasFile('$(FLAG)'),
    readinessProbe: hasFile('$(FLAG)'),
  }),
  nested: {
    volumes: [
      { name: 'outer', ...labels },
      { name: 'inner', ...labels },
      { name: 'scratch', emptyDir: {} },
    ],
    ...main(
      `cat /cfg/name /cfg/deep/file /cfg/tls/inner/name && touch /cfg/tls/new || exit 1; ${upAfter(0)}`,
      {
        readinessProbe: hasFile('/tmp/ok'),
        volumeMounts: [
          { name: 'scratch', mountPath: '/cfg/tls/' },
          { name: 'outer', mountPath: '/cfg' },
          { name: 'inner', mountPath: '/cfg/tls/inner' },
          { name: 'inner', mountPath: '/cfg/deep/file', subPath: 'name' },
        ],
      },
    ),
  },
  labelled: { securityContext: { seLinuxOptions: { level: 's0:c0,c1' } } },
  'oom-never': { restartPolicy: 'Never', initContainers: [runsOutOfMemory('oom-never')] },
  'oom-always': { initContainers: [runsOutOfMemory('oom-always')] },
  crashing: main('exit 3'),
};

// They all start at once, so that their waits overlap.
describeWith(['containerd', 'nats-server'], 'pods that the kubelet runs', () => {
  const node = sharedNode();
  beforeAll(() => Object.entries(PODS).forEach(([name, spec]) => node.write(name, spec)));
  const mainOf = async (name) => (await node.status(name))?.containerStatuses[0];

  test('volumes may be nested in a read-only one, as directories and as files', async () => {
    await node.ready('nested');
    expect(await mainOf('nested')).toMatchObject({ restartCount: 0 });
  });

  test("an exec probe's command has its variables expanded", async () => {
    await node.ready('expanded');
    expect(await mainOf('expanded')).toMatchObject({ restartCount: 0 });
  });

  test('an app that is up at once is ready without waiting out its period', async () => {
    await node.ready('quick');
    expect(await node.events('quick', 'container-unhealthy')).toEqual([]);
  });

  test('without SELinux a pod with seLinuxOptions runs, and is told', async () => {
    await node.ready('labelled');
    expect(await node.events('labelled', 'pod-warning')).toMatchObject([
      { reason: 'SELinuxDisabled' },
    ]);
  });

  test('an init container that ran out of memory has failed, though it exits 0', async () => {
    await expect
      .poll(() => node.status('oom-never'), PATIENT)
      .toMatchObject({
        phase: 'Failed',
        initContainerStatuses: [
          { ready: false, state: { terminated: { reason: 'OOMKilled', exitCode: 0 } } },
        ],
      });
    await expect.poll(() => node.times('oom-always').length, PATIENT).toBeGreaterThan(1);
    for (const name of ['oom-never', 'oom-always']) {
      expect(await mainOf(name)).not.toHaveProperty('containerID');
    }
  });

  test('`caulk status` shows a crash loop and a failed pod as problems', async () => {
    const status = async (...args) => (await node.agent.caulk('status', ...args)).stdout;
    await expect
      .poll(status, PATIENT)
      .toMatch(
        /crashing-node +CrashLoopBackOff.*crashing-node is in a crash loop: container main ended with code 3/s,
      );
    const { problems } = JSON.parse(await status('-o', 'json'));
    expect(problems).toContainEqual({
      service: 'pod-runner',
      message: expect.stringContaining('oom-never-node has failed'),
    });
    expect(JSON.stringify(problems)).not.toMatch(/quick|nested|expanded/);
  });

  test('an app has failureThreshold whole periods to start, and no more', async () => {
    await node.ready('slow-startup');
    await expect.poll(() => node.times('found-alive'), PATIENT).not.toEqual([]);
    for (const name of ['slow-startup', 'slow-liveness']) {
      expect(await mainOf(name)).toMatchObject({ restartCount: 0 });
    }
    expect(await node.events('never-alive', 'container-unhealthy')).toContainEqual(
      expect.objectContaining({ check: 'liveness' }),
    );
  });
});
