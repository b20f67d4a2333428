import type { Checker } from './checker.js';
import { plainScheduledSpec } from './cluster/pods.js';
import { createPod } from './faults/cluster.js';
import type { Fault } from './faults/fault.js';
import { CHURN, CLUSTER_CHURN, CLUSTER_FAULTS, FAULTS } from './faults/index.js';
import { writeManifest } from './faults/manifests.js';
import { plainSpec } from './pod-specs.js';
import type { World } from './world.js';

/** The time from one fault to the next, and the length of a round of them. */
const PAUSE_MS = { least: 1_000, most: 8_000 };
const ROUND_MS = { least: 30_000, most: 240_000 };
const ROUNDS = 2;
/** The sweep of claims keeps its timer for this long after the last one, and the census shows that. */
const CLAIM_SWEEP_RESTS_MS = 120_000;

export interface Plan {
  /** The names of the faults to bring, in place of those that the seed chooses. */
  faults?: readonly string[] | undefined;
  /** One round of this length, in place of the seed's own. */
  roundMs?: number | undefined;
  /** One round of a test's own, in place of the seed's faults. */
  script?: (world: World) => Promise<void>;
}

/** Boots, brings faults in rounds, lets the node converge after each, and removes all pods. */
export async function play(world: World, checker: Checker, plan: Plan): Promise<void> {
  const { random, manifests, cluster } = world;
  const removeAll = async (): Promise<void> => {
    for (const { name, scheduled } of [...manifests.wanted.values()]) {
      if (scheduled) cluster?.delete(name);
      else manifests.remove(name);
    }
    await checker.settle();
  };
  const runOnePod = async (id: string): Promise<void> => {
    manifests.write(plainSpec(id));
    cluster?.create(plainScheduledSpec(`${id}-scheduled`));
    await checker.settle();
    await removeAll();
    if (cluster) await world.scope.sleep(CLAIM_SWEEP_RESTS_MS);
  };
  await runOnePod('first');
  await checker.noteHoldings();

  // A few kinds of fault at a time reach states that all of them together would never let the node get to.
  const share = random.between(0.1, 1);
  const isChosen = ({ name }: Fault): boolean =>
    plan.faults?.includes(name) ?? random.chance(share);
  const faults = [...FAULTS, ...(cluster ? CLUSTER_FAULTS : [])].filter(isChosen);
  for (let round = 0; round < ((plan.script ?? plan.roundMs) === undefined ? ROUNDS : 1); round++) {
    await (plan.script?.(world) ?? bringFaults(world, faults, plan));
    await checker.settle();
  }
  await removeAll();
  // A plugin's last failure is shown until its next call, and a reboot takes the shared cgroups.
  await runOnePod('last');
  await checker.compareHoldings();
}

async function bringFaults(world: World, faults: Fault[], { roundMs }: Plan): Promise<void> {
  const { random, cluster } = world;
  const churn = cluster ? CLUSTER_CHURN : CHURN;
  await using scope = world.scope.child('faults');
  // Under a busy operator no pod lives through a drain or a long back-off.
  const isCalm = roundMs === undefined && random.chance(0.5);
  for (let pod = 0; pod < 3; pod++)
    await (cluster ? createPod : writeManifest).inject(world, scope);
  const lots = [...churn, ...faults].flatMap((fault) =>
    Array<Fault>(isCalm && churn.includes(fault) ? 1 : fault.weight).fill(fault),
  );
  const endsAt = world.now + (roundMs ?? random.between(ROUND_MS.least, ROUND_MS.most));
  const pauseMs = random.between(PAUSE_MS.least, PAUSE_MS.most);
  while (world.now < endsAt) {
    const fault = random.pick(lots);
    if (fault) scope.task('fault', fault.name, async (task) => fault.inject(world, task));
    // Often a fault lands in the work that the last one caused.
    await scope.sleep(
      random.chance(0.4) ? random.between(1, 1_000) : pauseMs * 3 * random.fraction(),
    );
  }
  world.kernel.trace.note('simulation', 'the faults end');
}
