import { renameSync, rmSync, symlinkSync } from 'node:fs';
import { terminationsSnapshot } from '@caulk/contracts';
import { LABEL } from '@caulk/cri';
import { ContainerState, PodSandboxState } from '@caulk/proto/cri';
import { testScope } from '@caulk/scope/testing';
import { describeWith, rounds } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { container, exec, note, podCgroups, POLITE, startNode, stubborn } from './node.js';

const LONG = { timeout: 90_000, interval: 100 };

/** A pod with a mount and a cgroup to leave behind, and a hook to run. */
function busyPod(node, mark, ...others) {
  const lifecycle = { preStop: exec('true') };
  const main = container('main', `trap "exit 0" TERM; ${note(mark)}; sleep 9999 & wait`, {
    lifecycle,
  });
  main.volumeMounts.push({ name: 'memory', mountPath: '/memory' });
  return {
    terminationGracePeriodSeconds: 2,
    containers: [...others, main],
    volumes: [
      { name: 'shared', hostPath: { path: node.shared } },
      { name: 'memory', emptyDir: { medium: 'Memory' } },
    ],
  };
}

/** Asks containerd, as each sandbox is asked for, whether another run of that name is still up. */
function watchForOverlaps(node) {
  const seen = { checks: 0, overlaps: [] };
  node.faults.watch('runPodSandbox', async ({ config: { labels } }) => {
    seen.checks++;
    const up = [
      ...(await node.sandboxes()).filter(({ state }) => state === PodSandboxState.SANDBOX_READY),
      ...(await node.containers()).filter(
        ({ state }) => state === ContainerState.CONTAINER_RUNNING,
      ),
    ];
    const isTwin = (other) => other.labels[LABEL.podName] === labels[LABEL.podName];
    if (up.some(isTwin)) seen.overlaps.push(`${labels[LABEL.podName]} run ${labels[LABEL.run]}`);
  });
  return seen;
}

describeWith(['containerd', 'nats-server'], 'faults of the runtime', () => {
  test('stuck termination mark: no early return leaves a stop marked and unworked', async () => {
    await using scope = testScope();
    // With no stream of exits, as on another runtime, so that the poll alone has to do.
    const node = await startNode(scope, { proxy: { exits: false } });
    const version = (mark, terminationGracePeriodSeconds = 2) => ({
      terminationGracePeriodSeconds,
      containers: [container('main', stubborn(mark))],
    });
    const marks = async () => (await node.fetch(terminationsSnapshot)).terminations;
    const replacedBy = async (mark) => {
      await expect
        .poll(() => node.times(`${mark}-up`), { timeout: 40_000, message: mark })
        .toHaveLength(1);
      await expect.poll(marks).toEqual([]);
    };
    node.write('app', version('first'));
    await replacedBy('first');

    const broken = node.faults.fail('stopPodSandbox', 'before', { times: Infinity });
    node.faults.fail('stopContainer', 'before', { times: 3 });
    // With so long a grace period, its stop can end only because the runtime no longer has it.
    node.write('app', version('after-errors', 600));
    await expect.poll(() => broken.hits).toBeGreaterThan(0);
    await expect.poll(marks).toMatchObject([{ waitingFor: [expect.stringContaining('injected')] }]);
    broken.clear();
    await replacedBy('after-errors');

    const { sandboxId } = await node.view('app');
    const held = node.faults.hold('stopContainer', 'before');
    node.write('app', version('after-not-found'));
    await expect.poll(() => held.reached).toBe(true);
    await node.runtime.call('removePodSandbox', { podSandboxId: sandboxId });
    held.release();
    await replacedBy('after-not-found');

    node.write('bystander');
    await node.ready('bystander');
    const bystander = await node.containerId('bystander');
    const unfinished = node.faults.fail('stopPodSandbox', 'before', { times: Infinity });
    node.write('app', version('after-not-ready'));
    await expect.poll(() => unfinished.hits).toBeGreaterThan(0);
    await node.agent.kill();
    unfinished.clear();
    const { manifestDir } = node.agent;
    renameSync(manifestDir, `${manifestDir}.aside`);
    symlinkSync(manifestDir, manifestDir);
    await node.agent.start();
    await expect.poll(() => node.sandboxes('app')).toEqual([]);
    expect(await marks()).toEqual([]);
    expect((await node.health('pod-runner')).problems.join()).toContain('cannot be read');
    rmSync(manifestDir);
    renameSync(`${manifestDir}.aside`, manifestDir);
    await replacedBy('after-not-ready');
    expect(await node.containerId('bystander')).toBe(bystander);

    node.remove('app');
    node.remove('bystander');
    await node.expectClean();
  });

  test('a start waits for no listing, and looks its image up while its sandbox is made', async () => {
    await using scope = testScope();
    const node = await startNode(scope, { proxy: {} });
    node.write('first');
    await node.ready('first');
    let release = () => undefined;
    const released = new Promise((resolve) => (release = resolve));
    const listings = node.faults.watch('listContainers', () => scope.wait(released, Infinity));
    const sandbox = node.faults.hold('runPodSandbox', 'after');
    let lookUps = 0;
    node.faults.watch('imageStatus', () => lookUps++);

    node.write('second');
    await expect.poll(() => sandbox.reached && lookUps).toBe(1);
    sandbox.release();
    await node.ready('second');

    listings.clear();
    release();
    node.remove('first');
    node.remove('second');
    await node.expectClean();
  });

  test('a manifest removed and restored while each start-up call is held', async () => {
    await using scope = testScope();
    const node = await startNode(scope, { proxy: {} });
    const seen = watchForOverlaps(node);
    const calls = [
      'status',
      'runPodSandbox',
      'podSandboxStatus',
      'imageStatus',
      'createContainer',
      'startContainer',
      'containerStatus',
      'execSync',
    ];
    const changesSomething = new Set(['runPodSandbox', 'createContainer', 'startContainer']);
    const cases = calls.flatMap((call) => [
      [call, 'before'],
      ...(changesSomething.has(call) ? [[call, 'after']] : []),
    ]);
    const spec = busyPod(node, 'held');
    spec.containers[0].lifecycle = { postStart: exec('true') };

    for (const [call, moment] of cases) {
      const held = node.faults.hold(call, moment);
      node.write('held', spec);
      await expect.poll(() => held.reached, { ...LONG, message: call }).toBe(true);
      const { run } = await node.view('held');
      const oldRun = async () => (await node.views('held')).find((view) => view.run === run);
      node.remove('held');
      await expect.poll(oldRun, LONG).toSatisfy((view) => !view || view.stopping);
      node.write('held', spec);
      await expect
        .poll(() => node.view('held'), LONG)
        .toSatisfy((view) => view && view.run !== run);
      if (changesSomething.has(call)) {
        await expect
          .poll(async () => (await oldRun()).stopping.waitingFor.join().toLowerCase(), LONG)
          .toContain(call.toLowerCase());
        expect((await node.view('held')).waiting.reason).toBe('WaitingForPredecessor');
      }
      held.release();
      await expect.poll(oldRun, LONG).toBeUndefined();
      await node.ready('held');
      const made = [...(await node.sandboxes()), ...(await node.containers())];
      const successor = String((await node.view('held')).run);
      expect(
        made.map(({ labels }) => labels[LABEL.run]),
        `${call} ${moment}`,
      ).toEqual([successor, successor]);
      node.remove('held');
      await expect.poll(node.leftovers, LONG).toEqual([]);
    }
    expect(seen.checks).toBeGreaterThan(cases.length);
    expect(seen.overlaps).toEqual([]);
    await node.expectClean();
  }, 600_000);

  test('rounds of create, edit and remove, with each call failing in turn, leave nothing', async () => {
    await using scope = testScope();
    const node = await startNode(scope, { proxy: {} });
    const seen = watchForOverlaps(node);
    const calls = [
      ...[
        'status',
        'runPodSandbox',
        'podSandboxStatus',
        'imageStatus',
        'pullImage',
        'createContainer',
        'startContainer',
      ],
      ...[
        'containerStatus',
        'listPodSandbox',
        'listContainers',
        'execSync',
        'stopContainer',
        'stopPodSandbox',
      ],
      ...['removeContainer', 'removePodSandbox'],
    ];
    const hits = Object.fromEntries(calls.map((call) => [call, 0]));
    const most = { cgroups: 0 };

    const play = async (name, round) => {
      const call = calls[round % calls.length];
      const moment =
        call !== 'pullImage' && Math.floor(round / calls.length) % 2 ? 'after' : 'before';
      const unpullable = container('extra', POLITE, { image: '127.0.0.1:1/none:1' });
      const withFault = async (step) => {
        const fault = node.faults.fail(call, moment);
        // A container that could not be started is the one thing that is removed alone.
        const cause = call === 'removeContainer' && node.faults.fail('startContainer', 'before');
        await step();
        fault.clear();
        if (cause) cause.clear();
        hits[call] += fault.hits;
      };
      for (const mark of [`r${round}-created`, `r${round}-edited`]) {
        await withFault(async () => {
          // An edit to such an image would be held back.
          const pulls = call === 'pullImage' && mark.endsWith('created');
          node.write(name, busyPod(node, mark, ...(pulls ? [unpullable] : [])));
          await expect
            .poll(() => node.times(mark), { ...LONG, message: `${call} ${moment}` })
            .toHaveLength(1);
        });
      }
      most.cgroups = Math.max(most.cgroups, podCgroups().length);
      await withFault(async () => {
        node.remove(name);
        await expect
          .poll(() => node.views(name), { ...LONG, message: `${call} ${moment}` })
          .toEqual([]);
      });
    };
    let next = 0;
    const lane = async (name) => {
      while (next < rounds(200, calls.length)) await play(name, next++);
    };
    await Promise.all(['a', 'b', 'c', 'd'].map(lane));

    console.info(`${next} rounds, with these errors injected:`, JSON.stringify(hits));
    expect(calls.filter((call) => hits[call] === 0)).toEqual([]);
    expect(most.cgroups).toBeGreaterThan(0);
    expect(seen.overlaps).toEqual([]);
    await node.expectClean();
  }, 3_600_000);
});
