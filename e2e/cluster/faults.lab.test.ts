import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { healthOf, metricsOf, podsSnapshot, terminationsSnapshot } from '@caulk/contracts';
import { readScheduledPod } from '@caulk/pod-spec';
import { testScope } from '@caulk/scope/testing';
import { joinNode, startApiProxy, startControlPlane } from '@caulk/tools/cluster';
import { describeWith, rounds } from '@caulk/tools/lab';
import { afterEach, expect, test } from 'vitest';
import {
  admin,
  busOf,
  censusOf,
  container,
  containerIdOf,
  eventually,
  filesOfPods,
  isReady,
  NEEDS,
  pod,
  PODS,
  POLITE,
  runtimeOf,
  shared,
} from './support.js';

const LONG_TEST_MS = 1_800_000;
const AT_ONCE = 5;
/** A shell that is stopped before it has set its trap takes its whole grace period. */
const BRIEF = { hostNetwork: true, terminationGracePeriodSeconds: 3 };
const DEFAULT = '/api/v1/namespaces/default';

/** Calls `round` for each number below `count`, a few at a time. */
async function inLanes(count, round) {
  let next = 0;
  const lane = async (lane) => {
    while (next < count) await round(next++, lane);
  };
  await Promise.all(Array.from({ length: AT_ONCE }, (_, at) => lane(at)));
}

describeWith(NEEDS, 'a node whose API server has faults', () => {
  const lab = shared(async (scope) => {
    const plane = await startControlPlane(scope);
    const proxy = await startApiProxy(scope, plane, 'node');
    // A short Lease makes the heartbeat, which notices a dead link, a quick one.
    const config = { nodeLeaseDurationSeconds: 12 };
    const node = await joinNode(scope, plane, { server: proxy.url, config });
    const cluster = admin(scope, plane);
    await cluster.nodeIsReady();
    return { plane, proxy, node, ...node, ...cluster, ...runtimeOf(scope, node.containerd) };
  });

  afterEach(() => lab.proxy.setFault('none'));

  test.each(['down', 'silent', 'throttled'])(
    'with it %s, static pods start, change and stop, and scheduled pods run on',
    async (fault) => {
      await using scope = testScope();
      await lab.create(PODS, pod('steady'));
      lab.agent.writeManifest('doomed', pod('doomed'));
      lab.agent.writeManifest('edited', pod('edited'));
      const [steady, , edited] = await Promise.all(
        ['steady', 'doomed-node', 'edited-node'].map(lab.ready),
      );

      lab.proxy.setFault(fault);
      const since = { time: performance.now(), requests: lab.proxy.requests.length };
      await lab.create(PODS, pod('late', { nodeName: 'node' }));
      lab.agent.removeManifest('doomed');
      lab.agent.writeManifest(
        'edited',
        pod('edited', { containers: [container(`true; ${POLITE}`)] }),
      );
      lab.agent.writeManifest('fresh', pod('fresh'));
      await eventually(() => lab.running('edited-node')).toSatisfy(
        (ids) => ids.length === 1 && ids[0] !== containerIdOf(edited),
      );
      await eventually(() => lab.running('fresh-node')).toHaveLength(1);
      await eventually(async () => (await lab.sandboxes()).sort()).toEqual([
        'edited-node',
        'fresh-node',
        'steady',
      ]);
      const bus = await busOf(scope, lab.node);
      if (fault !== 'throttled') {
        await eventually(
          async () => (await bus.request(healthOf('cluster-link'), null)).problems,
        ).toEqual([expect.stringMatching(/API server.*pods go on running/)]);
      }
      const seconds = (performance.now() - since.time) / 1000;
      expect(lab.proxy.requests.length - since.requests).toBeLessThan(60 + 12 * seconds);

      lab.proxy.setFault('none');
      await Promise.all([lab.gone('doomed-node'), lab.ready('fresh-node'), lab.ready('late')]);
      await eventually(async () => containerIdOf(await lab.getPod('edited-node'))).toBe(
        (await lab.running('edited-node'))[0],
      );
      expect(await lab.running('steady')).toEqual([containerIdOf(steady)]);
      await eventually(() => lab.eventsOf('fresh-node')).toContain(
        'Started: Started container main',
      );

      for (const name of ['edited', 'fresh']) lab.agent.removeManifest(name);
      for (const name of ['steady', 'late']) await lab.remove(`${PODS}/${name}`);
      await eventually(() => lab.podsOf()).toEqual([]);
      await lab.remove(`${DEFAULT}/events`);
    },
  );

  test('an agent that starts without it takes no pod for an orphan', async () => {
    await using scope = testScope();
    for (const name of ['kept', 'deleted']) await lab.create(PODS, pod(name));
    const [kept] = await Promise.all(['kept', 'deleted'].map(lab.ready));
    lab.proxy.setFault('down');
    await lab.agent.kill();
    await lab.remove(`${PODS}/deleted`, { gracePeriodSeconds: 0 });
    await lab.agent.start();
    lab.agent.writeManifest('static', pod('static'));
    await eventually(() => lab.running('static-node')).toHaveLength(1);
    const { pods } = await (await busOf(scope, lab.node)).fetch(podsSnapshot);
    expect(pods.map(({ pod, stopping }) => [pod.metadata.name, stopping]).sort()).toEqual([
      ['deleted', undefined],
      ['kept', undefined],
      ['static-node', undefined],
    ]);

    lab.proxy.setFault('none');
    lab.agent.removeManifest('static');
    await eventually(lab.sandboxes).toEqual(['kept']);
    expect(await lab.running('kept')).toEqual([containerIdOf(kept)]);
    await lab.remove(`${PODS}/kept`);
    await eventually(() => lab.podsOf()).toEqual([]);
  });

  test('a pod that an earlier release found unsupported is decided again', async () => {
    await lab.agent.stop();
    const created = await lab.create(PODS, pod('once-refused', { nodeName: 'node' }));
    const data = {
      ...{
        run: 1_000,
        pod: readScheduledPod(created).pod,
        source: 'api',
        origin: 'the API server',
        revision: '',
      },
      ...{ startTime: Date.now(), adoptedSandboxes: [], conditions: [], retired: false },
      slots: [{ name: 'main', devices: [], started: false, ready: false, backoffFrom: 0 }],
      unsupported: ['spec.volumes[0].projected is not supported'],
    };
    const record = join(lab.agent.rootDir, 'caulk/pod-runner/run-1000.json');
    writeFileSync(record, JSON.stringify({ version: 1, data }));
    await lab.agent.start();
    await lab.ready('once-refused');
    await lab.remove(`${PODS}/once-refused`);
    await eventually(() => filesOfPods(lab.agent)).toEqual([]);
  });

  test('a delete that it wrongly finds no pod for is repeated, however busy the node is', async () => {
    const flipping = { exec: { command: ['sh', '-c', 'rm /tmp/ok || ! touch /tmp/ok'] } };
    const readinessProbe = { ...flipping, periodSeconds: 1, failureThreshold: 1 };
    await lab.create(
      PODS,
      pod('busy', { ...BRIEF, containers: [container(POLITE, { readinessProbe })] }),
    );
    lab.agent.writeManifest('missed', pod('missed', BRIEF));
    await lab.ready('missed-node');
    lab.proxy.notFoundOnce.add(`DELETE ${PODS}/missed-node`);
    lab.agent.removeManifest('missed');
    await lab.gone('missed-node');
    expect(lab.proxy.notFoundOnce.size).toBe(0);

    await lab.remove(`${PODS}/busy`);
    await eventually(() => lab.podsOf()).toEqual([]);
  });

  test(
    'rounds of scheduled and mirror pods, with a restart of it among them, leave nothing',
    async () => {
      await using scope = testScope();
      const bus = await busOf(scope, lab.node);
      const count = rounds(200, 5);
      const watches = () =>
        lab.proxy.open
          .filter((line) => line.includes('watch=true'))
          .map((line) => line.split('&')[0])
          .sort();
      const idleWatches = [
        'GET /api/v1/nodes?fieldSelector=metadata.name=node',
        'GET /api/v1/pods?fieldSelector=spec.nodeName=node',
        'GET /api/v1/services?fieldSelector=',
      ];
      const held = () => censusOf(bus, 'cluster-link');
      await eventually(watches).toEqual(idleWatches);
      const work = ['api-call', 'api-pod', 'bus-request', 'bus-handler', 'pod-report'];
      let before;
      await eventually(async () => (before = await held())).toSatisfy(
        (kinds) =>
          !work.some((kind) => kinds[kind]) && kinds['api-stream'] === 3 && kinds.retry === 3,
      );

      // While the server restarts, the test's own calls fail too.
      const keepTrying = async (call, ...fine) => {
        const done = () =>
          call().then(
            () => true,
            (error) => fine.includes(error.code) || error.message,
          );
        await eventually(done, 240_000).toBe(true);
      };
      const until = (name, holds) =>
        eventually(async () => holds(await lab.getPod(name)), 240_000).toBe(true);
      let mostWatches = 0;
      await inLanes(count, async (round, lane) => {
        const [name, mirrored] = [`scheduled-${lane}`, `static-${lane}`];
        const settings = `settings-${round}`;
        await keepTrying(
          () =>
            lab.create(`${DEFAULT}/configmaps`, { metadata: { name: settings }, data: { a: 'b' } }),
          409,
        );
        const containers = [container(POLITE, { envFrom: [{ configMapRef: { name: settings } }] })];
        await keepTrying(() => lab.create(PODS, pod(name, { ...BRIEF, containers })), 409);
        lab.agent.writeManifest(mirrored, pod(mirrored, BRIEF, { labels: { round: `${round}` } }));
        if (round === Math.floor(count / 2)) {
          await lab.plane.apiServer.kill();
          await lab.plane.apiServer.start();
        }
        // Every fifth is deleted while it starts, and every fourth by force.
        if (round % 5 !== 4)
          await Promise.all([name, `${mirrored}-node`].map((each) => until(each, isReady)));
        mostWatches = Math.max(mostWatches, watches().length);
        const options = round % 4 === 3 ? { gracePeriodSeconds: 0 } : {};
        await keepTrying(() => lab.remove(`${PODS}/${name}`, options), 404);
        lab.agent.removeManifest(mirrored);
        await Promise.all([name, `${mirrored}-node`].map((each) => until(each, (found) => !found)));
      });

      expect(mostWatches).toBeGreaterThan(idleWatches.length + 1);
      await eventually(lab.sandboxes).toEqual([]);
      await eventually(() => lab.podsOf()).toEqual([]);
      await eventually(watches).toEqual(idleWatches);
      // The first census may have caught a timer that runs only once.
      const timer = expect.toSatisfy((now) => now <= before.timer);
      await eventually(held).toEqual({ ...before, timer });
      await eventually(() => filesOfPods(lab.agent)).toEqual([]);
      expect(await bus.fetch(terminationsSnapshot)).toEqual({ terminations: [] });
      expect(await bus.fetch(podsSnapshot)).toEqual({ pods: [] });
      const { text } = await bus.request(metricsOf('cluster-link'), null);
      expect(text).toContain('caulk_api_events_queued 0');
      expect((await lab.agent.caulk('leaks')).stdout).toBe('No leaks.\n');
      expect(lab.agent.errors()).toEqual([]);
    },
    LONG_TEST_MS,
  );
});
