import { podsSnapshot, type PodView, runsSnapshot } from '@caulk/contracts';
import { Runtime } from '@caulk/cri';
import type { Env } from '@caulk/env';
import { messageOf, type Scope } from '@caulk/scope';
import { type Config, type Service, startService } from '@caulk/service';
import { Drain, interruptedDrain } from './admission/drain.js';
import { Roster } from './admission/reconciler.js';
import { createImages } from './images/index.js';
import { addPodMetrics } from './metrics.js';
import { prepareNode } from './node/index.js';
import { readNodeFacts } from './pod/node-facts.js';
import { PodResources } from './resources/index.js';
import { sweep } from './resources/sweep.js';
import type { RunContext } from './run/context.js';
import { followDevices } from './run/device-health.js';
import { startProblems } from './run/problems.js';
import { SOURCE } from './run/record.js';
import { RunStore } from './run/store.js';
import { RuntimeFacts } from './runtime/facts.js';
import { RuntimeWatch } from './runtime/watch.js';
import { followScheduledPods } from './sources/api-server.js';
import { clusterObjects } from './sources/cluster-objects.js';
import { watchManifests } from './sources/manifests/index.js';

const SWEEP_PERIOD_MS = 60_000;
/** Each hint makes followers read all pods, so the fuller the node, the rarer the hints. */
const HINT_DELAY = { leastMs: 50, perPodMs: 5, perRunMs: 2 };

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'pod-runner', config, env, setUp);
}

async function setUp(service: Service): Promise<void> {
  const { scope, env, config, bus, log } = service;
  await prepareNode(service);
  const store = new RunStore(env, service.stateDir);
  const stored = await store.open((error) => log.error(error.message));
  const interrupted = await interruptedDrain(service);
  const runtime = new Runtime(scope, env, config);
  const facts = new RuntimeFacts(runtime);
  const objects = clusterObjects(service);
  const shared = { service, runtime, facts, objects, node: readNodeFacts(env, config) };

  // Nothing below awaits, so no callback can run before all the parts are there.
  let roster: Roster | undefined = undefined;
  let drain: Drain | undefined = undefined;
  const runs = bus.share(scope, runsSnapshot, () => roster?.snapshot, {
    hintDelayMs: () => (roster?.size ?? 0) * HINT_DELAY.perRunMs,
  });
  const readPods = (): { pods: PodView[] } | undefined => {
    const views = roster?.podViews;
    return views && { pods: views, ...(roster?.draining && { draining: true }) };
  };
  const { changed: onViewChange } = bus.share(scope, podsSnapshot, readPods, {
    hintDelayMs: () => Math.max(HINT_DELAY.leastMs, (roster?.size ?? 0) * HINT_DELAY.perPodMs),
  });
  const context: RunContext = {
    ...shared,
    store,
    watch: new RuntimeWatch(service, runtime, facts),
    resources: new PodResources(shared),
    images: createImages(service, runtime, objects, () => roster?.images),
    awaitTwin: async (waiter, pod) => roster?.awaitTwin(waiter, pod),
    deviceHealth: followDevices(service, () => {
      for (const { state } of roster?.runs ?? []) state.holds.retryNow('devices');
      onViewChange();
    }),
    onViewChange,
    onRunChange: () => {
      runs.changed();
      onViewChange();
      roster?.reconcileSoon();
      drain?.onRunChange();
    },
  };
  roster = new Roster(scope.child('runs'), context, Object.values(SOURCE), stored);
  drain = new Drain(service, roster, interrupted);
  startFeeds(context, roster);

  addPodMetrics(service.metrics, roster);
  log.info('Caulk does not evict or preempt pods: give them limits, and watch memory and disk');
}

function startFeeds({ service, watch, resources }: RunContext, roster: Roster): void {
  const { scope, log } = service;
  service.addProblems(scope, () => [
    ...roster.problems,
    ...roster.runs.flatMap(({ problems }) => problems),
    ...(roster.podViews ?? []).flatMap(startProblems),
  ]);
  watchManifests(service, ({ ready, pods }) => roster.setSource(SOURCE.manifests, ready, pods));
  if (service.config.kubeconfig === undefined) roster.setSource(SOURCE.api, true, []);
  else followScheduledPods(service, (pods) => roster.setSource(SOURCE.api, true, pods));
  let sweeper: Scope | undefined;
  watch.start({
    onListing: (listing) => {
      roster.onListing(listing);
      sweeper ??= scope.task('sweep', '', async (task) => {
        for (;;) {
          await sweep(task, service, resources, (uid) => roster.keeps(uid)).catch(
            (error: unknown) => {
              if (!task.aborted) log.warn(`what a crash left stays for now: ${messageOf(error)}`);
            },
          );
          await task.sleep(SWEEP_PERIOD_MS);
        }
      });
    },
    onExit: (id) => {
      for (const { observer } of roster.runs) observer.expectExit(id);
    },
    onReachability: (reachable) => {
      if (reachable) for (const { state } of roster.runs) state.holds.retryNow('runtime');
      roster.reconcileSoon();
    },
  });
}
