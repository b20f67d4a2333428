import { podsSnapshot, type PodView, runsSnapshot } from '@caulk/contracts';
import { Runtime } from '@caulk/cri';
import type { Env } from '@caulk/env';
import { realEnv } from '@caulk/env/real';
import { messageOf, type Scope } from '@caulk/scope';
import { type Config, type Service, startService } from '@caulk/service';
import { followDevices } from './run/device-health.js';
import { createPodHost } from './host/index.js';
import { createImages } from './images/index.js';
import { startLogRotation } from './resources/logs/index.js';
import { watchManifests } from './sources/manifests/index.js';
import { addPodMetrics } from './metrics.js';
import { prepareNode } from './node/index.js';
import { Drain, interruptedDrain } from './admission/drain.js';
import { Roster } from './admission/reconciler.js';
import type { RunContext } from './run/context.js';
import { startProblems } from './run/problems.js';
import { SOURCE } from './run/record.js';
import { RunStore } from './run/store.js';
import { RuntimeWatch } from './runtime/watch.js';
import { followScheduledPods } from './sources/api-server.js';

const SWEEP_PERIOD_MS = 60_000;
/** Each hint makes followers read all pods, so the fuller the node, the rarer the hints. */
const HINT_DELAY = { leastMs: 50, perPodMs: 5, perRunMs: 2 };

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'pod-runner', config, env, setUp);
}

async function setUp(service: Service): Promise<void> {
  const { scope, bus, log } = service;
  await prepareNode(service);
  const store = new RunStore(service.stateDir);
  const stored = await store.open((error) => log.error(error.message));
  const interrupted = await interruptedDrain(service);
  const runtime = new Runtime(scope, realEnv, service.config);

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
    service,
    runtime,
    store,
    watch: new RuntimeWatch(service, runtime),
    host: createPodHost(service, runtime),
    images: createImages(service, runtime, () => roster?.images),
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
  startLogRotation(service, runtime);
  addPodMetrics(service.metrics, roster);
  log.info('Caulk does not evict or preempt pods: give them limits, and watch memory and disk');
}

function startFeeds({ service, watch, host }: RunContext, roster: Roster): void {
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
          await host
            .sweep(task, (uid) => roster.keeps(uid))
            .catch((error: unknown) => {
              if (!task.aborted) log.warn(`what a crash left stays for now: ${messageOf(error)}`);
            });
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
