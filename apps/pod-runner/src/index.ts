import { Runtime } from '@caulk/cri';
import type { Env } from '@caulk/env';
import { everyContainer, hasFinished, isScheduled, type Pod } from '@caulk/pod-spec';
import { type Scope, Wakeup } from '@caulk/scope';
import { type Config, type Service, startService } from '@caulk/service';
import { Drain, interruptedDrain } from './admission/drain.js';
import { startHousekeeping } from './admission/housekeeping.js';
import { Reconciler } from './admission/reconciler.js';
import { delayShutdown } from './admission/shutdown.js';
import { podViews, shareViews } from './admission/views.js';
import { startEviction } from './eviction/index.js';
import { createImages } from './images/index.js';
import { addPodMetrics, serveNodeUsage } from './metrics.js';
import { prepareNode } from './node/index.js';
import { readNodeFacts } from './pod/node-facts.js';
import { Timings } from './pod/timings.js';
import { PodResources } from './resources/index.js';
import type { RunContext } from './run/context.js';
import { followDevices } from './run/device-health.js';
import { afterRestart } from './run/phase.js';
import { ProbeMetrics } from './run/probe-metrics.js';
import { startProblems } from './run/problems.js';
import { SOURCE } from './run/record.js';
import { RunStore } from './run/store.js';
import { RuntimeFacts } from './runtime/facts.js';
import { RuntimeWatch } from './runtime/watch.js';
import { followScheduledPods } from './sources/api-server.js';
import { clusterObjects } from './sources/cluster-objects.js';
import { watchManifests } from './sources/manifests/index.js';
import { openStandalone, type Standalone } from './sources/standalone/index.js';

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'pod-runner', config, env, setUp);
}

async function setUp(service: Service): Promise<void> {
  const { scope, env, config, log } = service;
  await prepareNode(service);
  const store = new RunStore(env, service.stateDir);
  const stored = await store.open((error) => log.error(error.message));
  const interrupted = await interruptedDrain(service);
  const standalone = await openStandalone(service);

  // Nothing below awaits, so no callback can run before all the parts are there.
  const runtime = new Runtime(scope, env, config);
  const facts = new RuntimeFacts(runtime);
  const objects = standalone?.objects ?? clusterObjects(service);
  const timings = new Timings(service);
  const shared = { service, runtime, facts, objects, timings, node: readNodeFacts(env, config) };
  const views = shareViews(service, () => reconciler);
  const runChanged = new Wakeup();
  const images = createImages(service, runtime, objects, () =>
    reconciler
      .knownPods(SOURCE.manifests)
      ?.filter(mayRun)
      .flatMap(imagesOf)
      .concat(standalone?.templates.flatMap(imagesOf) ?? []),
  );
  const devices = followDevices(service, () => {
    for (const { state } of reconciler.runs.all) state.waits.retryNow('devices');
    views.onViewChange();
  });
  const context: RunContext = {
    ...shared,
    store,
    probeMetrics: new ProbeMetrics(service),
    watch: new RuntimeWatch(service, runtime, facts),
    resources: new PodResources(shared),
    images: images.puller,
    readmit: (step, record) => reconciler.readmit(step, record),
    deviceHealth: devices,
    deviceCounts: devices.counts,
    onViewChange: (run) => {
      views.onViewChange(run);
      standalone?.onPodChange();
    },
    onRunChange: (run) => {
      views.onRunChange(run);
      context.onViewChange(run);
      reconciler.reconcileSoon();
      runChanged.notify();
    },
  };
  const reconciler: Reconciler = new Reconciler(scope.child('runs'), context);
  for (const record of stored) {
    const phase = record.source === SOURCE.manifests ? afterRestart(record.phase) : record.phase;
    reconciler.runs.begin({ ...record, phase }, 'stored');
  }
  new Drain(service, reconciler, runChanged, interrupted);
  delayShutdown(reconciler);
  startEviction(reconciler, images.reclaim);
  startFeeds(reconciler, standalone);
  startHousekeeping(reconciler, standalone?.findLeaks);
  addPodMetrics(service.metrics, () => podViews(reconciler));
  serveNodeUsage(context, () => podViews(reconciler));
  service.addProblems(scope, () => [
    ...reconciler.problems,
    ...reconciler.runs.all.flatMap(({ problems }) => problems),
    ...podViews(reconciler).flatMap(startProblems),
  ]);
}

/** A scheduled pod that has finished never runs again. */
function mayRun(pod: Pod): boolean {
  return !isScheduled(pod) || !hasFinished(pod);
}

function imagesOf(pod: Pick<Pod, 'spec'>): string[] {
  return [
    ...everyContainer(pod).flatMap(({ container }) => container.image ?? []),
    ...(pod.spec.volumes ?? []).flatMap(({ image }) => image?.reference ?? []),
  ];
}

function startFeeds(reconciler: Reconciler, standalone: Standalone | undefined): void {
  const { service, watch } = reconciler.context;
  if (standalone) {
    standalone.start(reconciler);
    reconciler.setSource(SOURCE.api, true, []);
  } else {
    watchManifests(service, ({ ready, pods }) =>
      reconciler.setSource(SOURCE.manifests, ready, pods),
    );
    followScheduledPods(service, (pods) => reconciler.setSource(SOURCE.api, true, pods));
  }
  watch.start({
    onListing: (listing, version) => reconciler.onListing(listing, version),
    onExit: (id) => {
      for (const { observer } of reconciler.runs.all) observer.expectExit(id);
    },
    onReachability: (reachable) => {
      if (reachable) for (const { state } of reconciler.runs.all) state.waits.retryNow('runtime');
      reconciler.reconcileSoon();
    },
  });
}
