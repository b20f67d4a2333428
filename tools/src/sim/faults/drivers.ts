import { status } from '@caulk/grpc';
import { Wakeup } from '@caulk/scope';
import type { DriverFault } from '../actors/driver-work.js';
import type { SeededRandom } from '../random.js';
import { deletePod, forceDelete, inCluster } from './cluster.js';
import { type Fault, last } from './fault.js';
import { killAgent, reboot } from './processes.js';

/** These say that the call may yet take effect. */
const UNCERTAIN = [
  status.CANCELLED,
  status.DEADLINE_EXCEEDED,
  status.UNAVAILABLE,
  status.RESOURCE_EXHAUSTED,
  status.ABORTED,
] as const;
const FINAL = [
  status.INTERNAL,
  status.NOT_FOUND,
  status.INVALID_ARGUMENT,
  status.FAILED_PRECONDITION,
] as const;
/** Past a CSI call's deadline of 2 minutes. */
const LATEST_MS = 200_000;

function upset(
  name: string,
  does: string,
  faultOf: (random: SeededRandom, method: string) => DriverFault,
): Fault {
  return inCluster(name, 3, async ({ driverFaults }, world, scope) => {
    const { random } = world;
    const share = random.between(0.1, 0.8);
    const choose = (method: string): DriverFault | undefined =>
      random.chance(share) ? faultOf(random, method) : undefined;
    driverFaults.add(choose);
    scope.defer(() => driverFaults.delete(choose));
    await last(world, scope, `has drivers ${does} ${Math.round(share * 100)}% of calls`, 120_000);
  });
}

/** A final code after the effect is a lie, which a driver tells when its last step fails. */
export const failDrivers = upset('fail-drivers', 'fail', (random, method) => {
  const code = random.pick([...UNCERTAIN, ...FINAL]);
  // From an undo it says that the driver has nothing left, which no agent can check.
  const saysDone = code === status.NOT_FOUND && method.startsWith('un');
  return { error: { code, comes: saysDone || random.chance(0.5) ? 'after' : 'before' } };
});

export const delayDrivers = upset('delay-drivers', 'be late with', (random) => ({
  lateMs: random.chance(0.3) ? LATEST_MS * random.fraction() : random.between(10, 20_000),
  ...(random.chance(0.5) && { error: { code: random.pick(UNCERTAIN), comes: 'beside' } }),
}));

/** Calls take moments, so other faults seldom meet one. A pod is often deleted at the same time. */
export const interruptDriver = inCluster('interrupt-driver', 6, async (cluster, world, scope) => {
  const { random } = world;
  const called = new Wakeup();
  const notice = (): undefined => {
    if (random.chance(0.5)) called.notify();
  };
  cluster.driverFaults.add(notice);
  scope.defer(() => cluster.driverFaults.delete(notice));
  if (!(await called.wait(scope, 30_000))) return;
  await scope.sleep(random.between(1, 100));
  await random.pick([deletePod, forceDelete, undefined])?.inject(world, scope);
  const wider = random.chance(0.4) && random.pick([reboot, killAgent]);
  if (wider) return wider.inject(world, scope);
  const name = random.pick(['volume-manager', 'device-manager', 'pod-runner', 'disk-csi'] as const);
  world.note(`kills ${name}`);
  world.units.find(({ actor }) => actor.name === name)?.process?.kill();
});
