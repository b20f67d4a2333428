import { join } from 'node:path';
import { applyCgroup, readCgroupLayout, removeCgroup, sliceProperties } from '@caulk/node';
import { qosClass } from '@caulk/pod-spec';
import { coalesced, NO_DEADLINE, type Scope } from '@caulk/scope';
import { podRequest } from '../../cri/resources.js';
import { segment } from '../../pod/paths.js';
import type { Timings } from '../../pod/timings.js';
import {
  type Holder,
  NOTHING_OF_ITS_OWN,
  type PodResource,
  type PodRun,
  type ResourceContext,
} from '../resource.js';
import {
  type Cgroup,
  type CgroupDriver,
  cgroupPath,
  DRIVERS,
  kubepods,
  podCgroup,
  podCgroupName,
  sharedCgroups,
  sliceOf,
} from './plan.js';

const TIMEOUT_MS = 120_000;
/** In case something else has changed the shared cgroups. The kubelet takes as long. */
const APPLY_AGAIN_MS = 60_000;
const UID_IN = {
  cgroupfs: (name: string) => /^pod(.+)$/.exec(name)?.[1],
  systemd: (name: string) => /-pod([^-]+)\.slice$/.exec(name)?.[1]?.replaceAll('_', '-'),
};

/** Each pod's cgroup, and the ones that all pods share. The shared ones are never removed. */
export function cgroup({
  service,
  node,
  facts,
  timings,
}: ResourceContext & { timings?: Timings }): PodResource {
  const { env, config } = service;
  if (!config.cgroupsPerQos) return NOTHING_OF_ITS_OWN;
  const { disk } = env;
  const host = { disk, hostRoot: config.hostRoot };
  const layout = readCgroupLayout(env, config.hostRoot);
  const classes = [[], ['burstable'], ['besteffort']].map((qos) => [...kubepods(config), ...qos]);
  /** What each burstable pod adds to the weight of its class. */
  const milliCpu = new Map<string, bigint>();

  const timed: Timings['cgroup'] = (operation, work) => timings?.cgroup(operation, work) ?? work();

  const askDriver = async (scope: Scope): Promise<CgroupDriver> =>
    (await scope.wait(facts.cgroupDriver(), NO_DEADLINE)) ?? config.cgroupDriver;

  const ensure = async (
    scope: Scope,
    driver: CgroupDriver,
    { name, limits }: Cgroup,
  ): Promise<void> => {
    if (driver === 'systemd') {
      const { applySlice } = await import('@caulk/node/systemd');
      await applySlice(scope, host, sliceOf(name), sliceProperties(layout.version, limits));
    }
    // Under systemd too: it knows nothing of huge pages.
    await applyCgroup(disk, layout, cgroupPath(driver, name), limits);
  };

  let applied: { driver: CgroupDriver; total: bigint; at: number } | undefined;
  const ensureShared = coalesced(async () => {
    const total = [...milliCpu.values()].reduce((sum, each) => sum + each, 0n);
    const driver = await askDriver(service.scope);
    const wanted = sharedCgroups(node, total);
    const now = service.scope.clock.monotonic();
    const isInForce =
      applied?.driver === driver &&
      applied.total === total &&
      now - applied.at < APPLY_AGAIN_MS &&
      wanted.every(({ name }) => exists(cgroupPath(driver, name)));
    if (isInForce) return;
    applied = undefined;
    for (const shared of wanted) await ensure(service.scope, driver, shared);
    applied = { driver, total, at: now };
  });

  /** Under both drivers, as the runtime's may have changed while a pod ran. */
  const parents = DRIVERS.flatMap((driver) => classes.map((above) => ({ driver, above })));
  /** Blocking, as that is a hundred calls in memory where the kernel has a tree for each controller. */
  const exists = (path: string): boolean =>
    layout.hierarchies.some((tree) => disk.now.kindOf(tree + path));

  const apply = async (scope: Scope, run: PodRun): Promise<void> => {
    const driver = await askDriver(scope);
    const { pod } = run;
    if (qosClass(pod) === 'Burstable') milliCpu.set(pod.metadata.uid, podRequest(pod, 'cpu'));
    await scope.wait(ensureShared(), TIMEOUT_MS, 'the kubepods cgroup');
    await ensure(scope, driver, podCgroup(node, run.widest));
  };

  return {
    reason: 'FailedCreatePodContainer',
    prepare: (scope, run) => timed('create', () => apply(scope, run)),
    update: (scope, run) => timed('update', () => apply(scope, run)),

    forSandbox: async (scope, { pod }) => ({
      cgroupParent: cgroupPath(await askDriver(scope), podCgroupName(config, pod)),
    }),

    async release(scope, uid) {
      for (const { driver, above } of parents) {
        const name = [...above, segment(`pod${uid}`)];
        const path = cgroupPath(driver, name);
        if (!exists(path)) continue;
        await timed('destroy', async () => {
          if (driver === 'systemd')
            await (await import('@caulk/node/systemd')).stopSlice(scope, host, sliceOf(name));
          await removeCgroup(disk, layout, path);
        });
      }
      // The next pod sets the weight again, and a wrong driver must not hold a clean-up up.
      if (milliCpu.delete(uid)) await scope.wait(ensureShared(), TIMEOUT_MS).catch(() => undefined);
    },

    async holders() {
      const holders: Holder[] = [];
      for (const { driver, above } of parents) {
        const parent = cgroupPath(driver, above);
        const lists = await Promise.all(
          layout.hierarchies.map((tree) => disk.list(join(tree, parent))),
        );
        for (const name of new Set(lists.flat().map((entry) => entry.name))) {
          const uid = UID_IN[driver](name);
          if (uid) holders.push({ uid, kind: 'cgroup', path: join(parent, name) });
        }
      }
      return holders;
    },
  };
}
